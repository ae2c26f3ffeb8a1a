find_package(GTest REQUIRED)

add_executable(symtile-device-tests Float8Test.cpp MathTest.cpp)
target_compile_options(symtile-device-tests PRIVATE -ffp-contract=off)
target_link_libraries(symtile-device-tests PRIVATE GTest::gtest_main)
add_test(NAME symtile-device-tests COMMAND symtile-device-tests)
