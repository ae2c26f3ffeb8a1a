find_package(Threads REQUIRED)

# The proxy's kernel, compiled for each GPU and embedded in the library.
set(transfer_kernel ${CMAKE_CURRENT_SOURCE_DIR}/proxy/TransferKernel.cpp)
set(transfer_binaries "")
set(transfer_cases "")
foreach(arch IN LISTS SYMTILE_GPU_ARCHS)
  if(arch MATCHES "^sm_")
    set(flags --target=nvptx64-nvidia-cuda -march=${arch} -S
              --cuda-feature=+ptx80)
  else()
    set(flags --target=amdgcn-amd-amdhsa -mcpu=${arch} -mcode-object-version=5
              -nostdlib)
  endif()
  set(binary ${CMAKE_CURRENT_BINARY_DIR}/transfer-${arch}.bin)
  add_custom_command(
    OUTPUT ${binary}
    COMMAND ${SYMTILE_LLVM_ROOT}/bin/clang++ ${flags} -std=c++20 -O2 -nogpulib
            -ffreestanding -fno-exceptions -I${PROJECT_SOURCE_DIR}
            ${transfer_kernel} -o ${binary}
    DEPENDS ${transfer_kernel} proxy/Transfer.h device/Abi.h device/Update.h
    COMMENT "Building the proxy kernel for ${arch}"
    VERBATIM)
  list(APPEND transfer_binaries ${binary})
  string(APPEND transfer_cases "  if (arch == \"${arch}\") {
    static const unsigned char binary[] = {
#embed \"${binary}\"
    };
    return {reinterpret_cast<const char *>(binary), sizeof(binary)};
  }
")
endforeach()
set(transfer_table ${CMAKE_CURRENT_BINARY_DIR}/TransferKernelBinaries.cpp)
file(CONFIGURE OUTPUT ${transfer_table} CONTENT [[
#include <string_view>
namespace symtile {
std::string_view transferKernelBinary(std::string_view arch) {
@transfer_cases@  return {};
}
} // namespace symtile
]] @ONLY)
set_source_files_properties(${transfer_table} PROPERTIES
  OBJECT_DEPENDS "${transfer_binaries}"
  COMPILE_OPTIONS -Wno-c23-extensions)

add_library(symtile-runtime STATIC
  Memory.cpp
  Waiting.cpp
  driver/CpuBlock.cpp
  driver/CpuDevice.cpp
  driver/CpuKernel.cpp
  driver/CudaDevice.cpp
  driver/Device.cpp
  driver/Drivers.cpp
  driver/Fiber.cpp
  driver/GpuDevice.cpp
  driver/HipDevice.cpp
  driver/TensorMap.cpp
  driver/Workers.cpp
  proxy/MappedTransport.cpp
  proxy/Proxy.cpp
  world/Context.cpp
  world/Heap.cpp
  world/Job.cpp
  world/LocalPool.cpp
  world/Monitor.cpp
  world/Reports.cpp
  world/Turnstile.cpp
  world/World.cpp
  ${transfer_table})
set_target_properties(symtile-runtime PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_link_libraries(symtile-runtime PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

add_subdirectory(${PROJECT_SOURCE_DIR}/python/bindings/runtime bindings)
if(SYMTILE_TESTS)
  add_subdirectory(${PROJECT_SOURCE_DIR}/test/runtime tests)
endif()
