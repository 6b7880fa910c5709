<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<!-- Made up: two sockets, one with faster and one with slower extra memory, a console chip and a partitioned GPU. -->
<topology version="2.0">
  <object type="Machine" cpuset="0x0000000f" allowed_cpuset="0x0000000f">
    <object type="Package" cpuset="0x00000003">
      <info name="CPUVendor" value="AuthenticAMD"/><info name="CPUFamilyNumber" value="25"/><info name="CPUModelNumber" value="1"/>
      <object type="NUMANode" os_index="0" gp_index="10" cpuset="0x00000003" local_memory="8589934592"/>
      <object type="NUMANode" os_index="2" gp_index="12" cpuset="0x00000003" local_memory="1073741824"/>
      <object type="L3Cache" cpuset="0x00000003" cache_size="33554432" depth="3" cache_type="0">
        <object type="Core" cpuset="0x00000001"><object type="PU" os_index="0" cpuset="0x00000001"/></object>
        <object type="Core" cpuset="0x00000002"><object type="PU" os_index="1" cpuset="0x00000002"/></object>
      </object>
      <object type="Bridge" bridge_type="0-1">
        <object type="PCIDev" pci_busid="0000:00:03.0" pci_type="0300 [1002:515e] [0000:0000] 02"/>
        <object type="Bridge" bridge_type="1-1" pci_busid="0000:00:01.0">
          <object type="PCIDev" pci_busid="0000:03:00.0" pci_type="0380 [1002:740c] [0000:0000] 01"/>
          <object type="PCIDev" pci_busid="0000:04:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00">
            <object type="OSDev" name="ib0" osdev_type="2"/>
            <object type="OSDev" name="mlx5_0" osdev_type="3">
              <info name="NodeGUID" value="0"/><info name="Port1State" value="1"/><info name="Port2State" value="4"/>
            </object>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" cpuset="0x0000000c">
      <object type="NUMANode" os_index="1" gp_index="11" cpuset="0x0000000c" local_memory="8589934592"/>
      <object type="NUMANode" os_index="3" gp_index="13" cpuset="0x0000000c" local_memory="68719476736"/>
      <object type="Core" cpuset="0x00000004"><object type="PU" os_index="2" cpuset="0x00000004"/></object>
      <object type="Core" cpuset="0x00000008"><object type="PU" os_index="3" cpuset="0x00000008"/></object>
      <object type="PCIDev" pci_busid="0000:83:00.0" pci_type="1200 [1002:74a0] [0000:0000] 00">
        <object type="OSDev" name="rsmi1" osdev_type="1"/><object type="OSDev" name="rsmi2" osdev_type="1"/>
      </object>
      <object type="PCIDev" pci_busid="0000:84:00.0" pci_type="0200 [17db:0501] [0000:0000] 02">
        <object type="OSDev" name="hsn1" osdev_type="2"/>
      </object>
    </object>
  </object>
  <distances2 type="NUMANode" nbobjs="2" kind="5" name="NUMALatency" indexing="os">
    <indexes length="4">0 1 </indexes><u64values length="12">10 32 32 10 </u64values>
  </distances2>
  <memattr name="Bandwidth" flags="5">
    <memattr_value target_obj_gp_index="10" value="200000"/><memattr_value target_obj_gp_index="11" value="200000"/>
    <memattr_value target_obj_gp_index="12" value="700000"/><memattr_value target_obj_gp_index="13" value="30000"/>
  </memattr>
  <cpukind cpuset="0x00000005"><info name="FrequencyMaxMHz" value="3400"/></cpukind>
  <cpukind cpuset="0x0000000a"><info name="FrequencyMaxMHz" value="3500"/></cpukind>
</topology>
