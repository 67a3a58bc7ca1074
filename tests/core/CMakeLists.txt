memweir_add_test(core_test
  SOURCES
    accounting_test.cc
    bytes_test.cc
    fault_test.cc
    host_memory_test.cc
    oracle.cc
    placement_test.cc
    plain_calls_test.cc
    random_workload_test.cc
    rig.cc
    spy_provider.cc
    stitching_test.cc
    workload.cc
  LIBRARIES memweir_core)
