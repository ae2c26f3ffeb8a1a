find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(symtile-dialect-tests BanksTest.cpp LayoutTest.cpp)
symtile_compiles_like_pipeline(symtile-dialect-tests)
target_link_libraries(symtile-dialect-tests PRIVATE symtile-pipeline
                      ${shared_llvm} GTest::gtest_main)
gtest_discover_tests(symtile-dialect-tests DISCOVERY_MODE PRE_TEST)
