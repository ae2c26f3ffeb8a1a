//===- Hooks.cpp - What a target gets unless it has a better way ----------===//

#include "lowering/distribute/Emitter.h"

using namespace mlir;
using namespace symtile;

/// A masked load reads zeros from elsewhere. A branch round it would make each
/// load wait for the one before.
Value Hooks::load(Emitter &e, const Transfer &transfer) const {
  Value address = transfer.address;
  if (transfer.mask)
    address = e.select(transfer.mask, address, e.bytes(std::string(16, '\0')));
  return LLVM::LoadOp::create(e, transfer.type, address, transfer.bytes,
                              transfer.isVolatile);
}

void Hooks::store(Emitter &e, const Transfer &transfer, Value value) const {
  e.when(transfer.mask, [&] {
    LLVM::StoreOp::create(e, value, transfer.address, transfer.bytes,
                          transfer.isVolatile);
  });
}

Value Hooks::roundToBFloat(Emitter &e, Value value) const {
  Type type = value.getType();
  return e.bitcast(
      arith::TruncFOp::create(e, withElement(type, e.getBF16Type()), value),
      withElement(type, e.getI16Type()));
}
