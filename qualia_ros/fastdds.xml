<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS settings for Qualia's own nodes. qualia_ros/fastdds.py merges them with the user's. -->
<!-- The other memory policies, and data sharing, are as ROS sets them when it ignores the XML. -->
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
        <readerHistoryMemoryPolicy>PREALLOCATED_WITH_REALLOC</readerHistoryMemoryPolicy>
        <writerHistoryMemoryPolicy>PREALLOCATED_WITH_REALLOC</writerHistoryMemoryPolicy>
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
    <!-- A lost datagram is sent again after this long. The default is 3 s; less costs CPU. -->
    <times><heartbeatPeriod><sec>0</sec><nanosec>250000000</nanosec></heartbeatPeriod></times>
    <!-- By default each endpoint reserves 100 samples, and most are idle services. -->
    <topic><resourceLimitsQos><allocated_samples>1</allocated_samples></resourceLimitsQos></topic>
    <qos><data_sharing><kind>OFF</kind></data_sharing></qos>
  </data_writer>
  <data_reader profile_name="qualia" is_default_profile="true">
    <!-- Otherwise a reader keeps a buffer as large as its largest message, which may be 64 MB. -->
    <historyMemoryPolicy>DYNAMIC</historyMemoryPolicy>
    <topic><resourceLimitsQos><allocated_samples>1</allocated_samples></resourceLimitsQos></topic>
    <qos><data_sharing><kind>OFF</kind></data_sharing></qos>
  </data_reader>
</profiles>
