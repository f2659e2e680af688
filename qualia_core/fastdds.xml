<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS settings for Qualia's own nodes. qualia_core/fastdds.py puts them under the user's. -->
<profiles>
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>qualia_udp</transport_id>
      <type>UDPv4</type>
      <!-- Room for a whole map. The kernel grants no more than net.core.rmem_max. -->
      <receiveBufferSize>8388608</receiveBufferSize>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="qualia" is_default_profile="true">
    <rtps>
      <useBuiltinTransports>false</useBuiltinTransports>
      <userTransports><transport_id>qualia_udp</transport_id></userTransports>
      <builtin>
        <discovery_config>
          <!-- A restarted node rejoins sooner. -->
          <initialAnnouncements>
            <count>20</count>
            <period><sec>0</sec><nanosec>50000000</nanosec></period>
          </initialAnnouncements>
        </discovery_config>
      </builtin>
    </rtps>
  </participant>
  <data_writer profile_name="qualia" is_default_profile="true">
    <historyMemoryPolicy>PREALLOCATED_WITH_REALLOC</historyMemoryPolicy>
    <!-- A lost datagram is sent again after this long. The default is 3 s. -->
    <times><heartbeatPeriod><sec>0</sec><nanosec>100000000</nanosec></heartbeatPeriod></times>
  </data_writer>
</profiles>
