//===- Package.cpp - AMD code objects -------------------------------------===//

#include "lowering/amdgpu/Structurize.h"
#include "lowering/codegen/Backend.h"

#include "llvm/CodeGen/Passes.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/Function.h"
#include "llvm/IR/Metadata.h"
#include "llvm/Object/ObjectFile.h"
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

/// The back end records what a kernel uses as absolute symbols.
static unsigned usageOf(StringRef object, Function &entry, StringRef what) {
  auto file = cantFail(object::ObjectFile::createObjectFile({object, ""}));
  std::string name = (entry.getName() + "." + what).str();
  for (const object::SymbolRef &symbol : file->symbols())
    if (cantFail(symbol.getName()) == name)
      return cantFail(symbol.getValue());
  return 0;
}

/// LLVM counts occupancy in waves, but they come in whole blocks. If a few
/// registers keep one more off a CDNA compute unit, it is asked to do without.
static std::string fitAnotherBlock(Function &entry, unsigned threads,
                                   function_ref<std::string()> generate) {
  constexpr unsigned Registers = 512, Step = 8, Lanes = 4 * 64;
  constexpr StringLiteral Waves = "amdgpu-waves-per-eu";
  std::string object = generate();
  Attribute before = entry.getFnAttribute(Waves);
  unsigned most = 0;
  if (!before.isValid() ||
      before.getValueAsString().split(',').second.getAsInteger(10, most))
    return object;
  unsigned used =
      usageOf(object, entry, "num_vgpr") + usageOf(object, entry, "num_agpr");
  unsigned each = divideCeil(threads, Lanes);
  unsigned waves =
      (Registers / alignTo(std::max(used, 1U), Step) / each + 1) * each;
  if (waves > most || used - used / 8 > alignDown(Registers / waves, Step))
    return object;
  entry.addFnAttr(Waves, (Twine(waves) + "," + Twine(most)).str());
  std::string tighter = generate();
  if (!usageOf(tighter, entry, "private_seg_size"))
    return tighter;
  entry.addFnAttr(before);
  return object;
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
          makeEntry, arch.starts_with("gfx9") ? fitAnotherBlock : nullptr,
          pinBeforeStructurizer,
          // LLVM 22.1 does not know that some instructions, WMMA among them,
          // read other lanes. It would sink them under a store's mask.
          &MachineSinkingLegacyID};
}
