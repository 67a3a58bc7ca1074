memweir_add_test(plan_test
  SOURCES
    brute_force.cc
    checker_test.cc
    compile_test.cc
    load_test.cc
    programs.cc
    search_test.cc
  LIBRARIES memweir_test_support memweir_core)
