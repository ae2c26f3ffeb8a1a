//===- Atomics.cpp - Atomics, signals among them --------------------------===//

#include "lowering/distribute/Lower.h"

using namespace mlir;
using namespace symtile;

abi::AtomicOp symtile::encodeAtomic(AtomicKind kind, Type element) {
  using enum abi::AtomicOp;
  auto byType = [&](abi::AtomicOp integer, abi::AtomicOp ieee,
                    abi::AtomicOp bfloat) {
    if (element.isBF16())
      return bfloat;
    return isa<FloatType>(element) ? ieee : integer;
  };
  switch (kind) {
  case AtomicKind::Xchg:
    return Exchange;
  case AtomicKind::Cas:
    return CompareExchange;
  case AtomicKind::Add:
    return byType(Add, AddFloat, AddBFloat);
  case AtomicKind::And:
    return And;
  case AtomicKind::Or:
    return Or;
  case AtomicKind::Xor:
    return Xor;
  case AtomicKind::Min:
    return byType(MinSigned, MinFloat, MinBFloat);
  case AtomicKind::Max:
    return byType(MaxSigned, MaxFloat, MaxBFloat);
  case AtomicKind::UMin:
    return MinUnsigned;
  case AtomicKind::UMax:
    return MaxUnsigned;
  }
  llvm_unreachable("every kind is above");
}

void symtile::lower(Emitter &e, AtomicOp op) {
  PointerType pointer = op.getBase().getType();
  abi::AtomicOp code = encodeAtomic(op.getKind(), pointer.getElementType());
  Ordering ordering = op.getOrdering();
  bool releases =
      ordering == Ordering::Release || ordering == Ordering::Acq_Rel;
  bool acquires =
      ordering == Ordering::Acquire || ordering == Ordering::Acq_Rel;
  Value system = e.i32(op.getScope() == Scope::System);
  Value bytes = e.i32(pointer.getElementBytes());
  Pieces pieces(e, op, 1);
  auto address = [&](unsigned reg) { return e.addressOf(pieces.pointer(reg)); };
  auto word = [&](Value original, unsigned reg) {
    return original ? e.toWord(e.at(e[original], reg)) : e.i64(0);
  };

  // One thread releases for the block, so all must have finished first.
  if (releases) {
    e.call("drain", {});
    e.exitIfAnyFailed();
  }
  bool adds = code == abi::AtomicOp::Add;
  if (ordering == Ordering::Release && op->use_empty() &&
      (adds || code == abi::AtomicOp::Exchange) &&
      pointer.getElementBytes() >= 4 && pieces.layout.numRegisters() == 1) {
    e.when(pieces.ownerMask(0), [&] {
      e.call("notify", {},
             {address(0), bytes, e.i32(adds), word(op.getValue(), 0), system});
    });
    return;
  }

  Value takesPart = e.both(e.any(e[op.getMask()]), e.isOwner(pieces.layout));
  if (releases)
    e.when(takesPart, [&] { e.call("release", {}, system); });
  Values olds;
  for (unsigned reg : pieces.starts()) {
    auto update = [&] {
      return e.call("atomic", e.getI64Type(),
                    {address(reg), bytes, e.i32(llvm::to_underlying(code)),
                     word(op.getValue(), reg), word(op.getCompare(), reg),
                     system});
    };
    olds.push_back(e.fromWord(e.choose(pieces.ownerMask(reg), update, e.i64(0)),
                              pieces.element));
  }
  if (acquires)
    e.when(takesPart, [&] { e.call("acquire", {}, system); });

  Value result = e.join(olds);
  if (usesSharedMemory(op, e.block))
    result = shareFromOwners(e, result, pieces.layout);
  else if (acquires)
    e.syncThreads();
  e.define(op, result);
}
