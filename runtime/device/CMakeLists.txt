# The device library, as bitcode. clang alone builds it: no ROCm, no CUDA.

foreach(arch cpu ${SYMTILE_GPU_ARCHS})
  if(arch STREQUAL "cpu")
    set(flags -fPIC)
  elseif(arch STREQUAL "sm_90")
    set(flags --target=nvptx64-nvidia-cuda -march=sm_90a --cuda-feature=+ptx84
              -nogpulib -fconvergent-functions)
  else()
    set(flags --target=amdgcn-amd-amdhsa -mcpu=${arch} -mcode-object-version=5
              -fatomic-remote-memory -fatomic-fine-grained-memory
              -nogpulib -fconvergent-functions)
  endif()
  set(bitcode ${SYMTILE_PACKAGE_DIR}/lib/symtile-${arch}.bc)
  set(depfile ${CMAKE_CURRENT_BINARY_DIR}/${arch}.d)
  add_custom_command(
    OUTPUT ${bitcode}
    COMMAND ${SYMTILE_LLVM_ROOT}/bin/clang++ ${flags} -std=c++20 -O2 -Wall
            -ffreestanding -fno-exceptions -fno-strict-aliasing
            -ffp-contract=off -fno-vectorize -fno-slp-vectorize
            -I ${PROJECT_SOURCE_DIR} -MD -MF ${depfile} -emit-llvm
            -c ${CMAKE_CURRENT_SOURCE_DIR}/Library.cpp -o ${bitcode}
    DEPENDS Library.cpp
    DEPFILE ${depfile})
  list(APPEND bitcodes ${bitcode})
endforeach()
add_custom_target(symtile-device-library ALL DEPENDS ${bitcodes})
