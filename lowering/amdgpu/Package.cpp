//===- Package.cpp - AMD code objects -------------------------------------===//

#include "lowering/codegen/Backend.h"

#include "llvm/IR/Constants.h"
#include "llvm/IR/Function.h"
#include "llvm/IR/Metadata.h"
#include "llvm/Support/TargetSelect.h"

#include <mutex>

using namespace llvm;

static Function *makeEntry(Function &kernel, unsigned threads) {
  auto side = [&](unsigned size) {
    return ConstantAsMetadata::get(
        ConstantInt::get(Type::getInt32Ty(kernel.getContext()), size));
  };
  kernel.setMetadata(
      "reqd_work_group_size",
      MDNode::get(kernel.getContext(), {side(threads), side(1), side(1)}));
  return &kernel;
}

symtile::Backend symtile::amdgpuBackend(StringRef arch) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeAMDGPUTargetInfo();
    LLVMInitializeAMDGPUTarget();
    LLVMInitializeAMDGPUTargetMC();
    LLVMInitializeAMDGPUAsmPrinter();
    LLVMInitializeAMDGPUAsmParser();
  });
  return {"amdgcn-amd-amdhsa", arch.str(), "", CodeGenFileType::ObjectFile,
          makeEntry};
}
