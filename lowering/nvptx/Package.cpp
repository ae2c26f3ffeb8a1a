//===- Package.cpp - PTX, which the CUDA driver assembles -----------------===//

#include "lowering/codegen/Backend.h"

#include "llvm/IR/Function.h"
#include "llvm/Support/TargetSelect.h"

#include <mutex>

using namespace llvm;

/// A copy engine reads a tensor map where the launch left it.
static Function *makeEntry(Function &kernel, unsigned) {
  for (Argument &argument : kernel.args())
    if (argument.hasByValAttr())
      argument.addAttr(
          Attribute::get(kernel.getContext(), "nvvm.grid_constant"));
  return &kernel;
}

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
          CodeGenFileType::AssemblyFile, makeEntry};
}
