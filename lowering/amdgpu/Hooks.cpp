//===- Hooks.cpp - The lowering's hooks for AMD GPUs ----------------------===//

#include "lowering/distribute/Emitter.h"

using namespace mlir;
using namespace symtile;

namespace {
class AmdgpuHooks final : public Hooks {
  unsigned stackSpace() const override { return 5; }

  void markKernel(LLVM::LLVMFuncOp kernel, unsigned threads,
                  SmallVectorImpl<Attribute> &attributes) const override {
    Builder b(kernel);
    std::string size = std::to_string(threads);
    kernel.setCConv(LLVM::CConv::AMDGPU_KERNEL);
    attributes.append(
        {b.getStrArrayAttr({"amdgpu-flat-work-group-size", size + "," + size}),
         b.getStrArrayAttr({"uniform-work-group-size", "true"})});
  }

  /// The scalar cache is not coherent. An address that seems to differ between
  /// lanes is never read through it.
  Value load(Emitter &e, const Transfer &transfer) const override {
    Transfer opaque = transfer;
    if (transfer.mayBeSymmetric)
      opaque.address = e.assembly(transfer.address.getType(), "", "=v,0",
                                  transfer.address, /*hasEffects=*/false);
    return Hooks::load(e, opaque);
  }
};
} // namespace

const Hooks &symtile::amdgpuHooks() {
  static const AmdgpuHooks Instance{};
  return Instance;
}
