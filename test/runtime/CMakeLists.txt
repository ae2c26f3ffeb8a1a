find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(symtile-runtime-tests
  AmdCodeObjectTest.cpp
  CheckerTest.cpp
  CpuKernelTest.cpp
  EngineTest.cpp
  HeapTest.cpp
  LinkTest.cpp
  MockVerbs.cpp
  NetworkOrderTest.cpp
  NetworkTest.cpp
  NicTest.cpp
  NodesTest.cpp
  PoolTest.cpp
  ProxyTest.cpp
  ReportsTest.cpp
  TensorMapTest.cpp
  TurnstileTest.cpp
  WorldTest.cpp)
# GoogleTest's macros are slow to optimise.
target_compile_options(symtile-runtime-tests PRIVATE $<$<CONFIG:Release>:-O0>)
target_precompile_headers(symtile-runtime-tests PRIVATE <gtest/gtest.h>
                          ../../cmake/PrecompiledStandard.h)
target_link_libraries(symtile-runtime-tests
  PRIVATE symtile-pool symtile-runtime GTest::gtest_main)
gtest_discover_tests(symtile-runtime-tests DISCOVERY_MODE PRE_TEST)
