cmake_minimum_required(VERSION 3.22)
project(symtile LANGUAGES C CXX)

option(SYMTILE_COMPILER "Build the compiler as well as the runtime" ON)
option(SYMTILE_TESTS "Build the C++ tests" ON)
set(SYMTILE_GPU_ARCHS "gfx90a;gfx942;gfx950;gfx1100;gfx1201;sm_90"
    CACHE STRING "GPUs to build the device library for")
set(SYMTILE_LLVM_ROOT "/usr/lib/llvm-22"
    CACHE PATH "Where LLVM, MLIR, lld and clang 22 are installed")
set(SYMTILE_PACKAGE_DIR "${PROJECT_SOURCE_DIR}/python/symtile"
    CACHE PATH "Where the extensions and their lib/ folder are written")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-unused-parameter
                    -ffunction-sections -fdata-sections)
add_link_options(-fuse-ld=lld -Wl,--gc-sections)
include_directories(${PROJECT_SOURCE_DIR})

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir
                OUTPUT_VARIABLE pybind11_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(pybind11 CONFIG REQUIRED)

enable_testing()
add_subdirectory(runtime)
if(SYMTILE_COMPILER)
  include(cmake/Compiler.cmake)
endif()
if(SYMTILE_TESTS)
  add_subdirectory(test/device)
  if(SYMTILE_COMPILER)
    add_subdirectory(test/dialect)
    add_subdirectory(test/lit)
  endif()
endif()
