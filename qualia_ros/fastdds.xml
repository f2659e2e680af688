<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS settings for Qualia's own nodes. qualia_ros/fastdds.py merges them with the user's. -->
<profiles>
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>qualia_udp</transport_id>
      <type>UDPv4</type>
      <!-- Room for a whole map. The kernel grants no more than net.core.rmem_max. -->
      <receiveBufferSize>8388608</receiveBufferSize>
      <!-- The kernel doubles this, and holds up to half of that for a host that has vanished. -->
      <sendBufferSize>212992</sendBufferSize>
      <!-- Otherwise one subscriber on weak Wi-Fi freezes the publishing node. -->
      <non_blocking_send>true</non_blocking_send>
    </transport_descriptor>
    <!-- A second socket, which still reaches this computer's nodes when the first one is full. -->
    <transport_descriptor>
      <transport_id>qualia_loopback</transport_id>
      <type>UDPv4</type>
      <interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="qualia" is_default_profile="true">
    <rtps>
      <useBuiltinTransports>false</useBuiltinTransports>
      <userTransports>
        <transport_id>qualia_udp</transport_id>
        <transport_id>qualia_loopback</transport_id>
      </userTransports>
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
