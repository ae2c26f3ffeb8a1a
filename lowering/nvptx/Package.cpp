//===- Package.cpp - PTX, which the CUDA driver assembles -----------------===//

#include "lowering/codegen/Backend.h"

#include "llvm/Support/TargetSelect.h"

#include <mutex>

using namespace llvm;

symtile::Backend symtile::nvptxBackend() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  // PTX 8.4 is the first with 16-byte atomic accesses at system scope.
  return {"nvptx64-nvidia-cuda", "sm_90a", "+ptx84",
          CodeGenFileType::AssemblyFile,
          [](Function &kernel, unsigned) { return &kernel; }};
}
