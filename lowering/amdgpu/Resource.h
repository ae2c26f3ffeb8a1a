//===- Resource.h - Reads through a buffer resource -------------*- C++ -*-===//
//
// These take a 32-bit offset, and give zeros for one that is out of range. So a
// masked read costs one register and one select. The fields are CDNA's.
//
//===----------------------------------------------------------------------===//

#ifndef SYMTILE_LOWERING_AMDGPU_RESOURCE_H
#define SYMTILE_LOWERING_AMDGPU_RESOURCE_H

#include "lowering/distribute/MatrixHooks.h"

namespace symtile {

/// The resource, which spans 2 GiB on each side of the root, and the offset.
inline std::pair<Value, Value> throughResource(Emitter &e,
                                               const Transfer &transfer) {
  constexpr int64_t Half = int64_t{1} << 31;
  constexpr unsigned ResourceSpace = 8;
  // Any valid format.
  constexpr uint32_t Format = 7 << 12 | 4 << 15;
  int64_t end = 2 * Half - transfer.bytes;
  // Made once and hidden, or LLVM would rebuild them on each iteration.
  auto &[resource, half] = e.resources[{transfer.root, transfer.bytes}];
  if (!resource) {
    mlir::OpBuilder::InsertionGuard guard(e);
    e.setInsertionPointToStart(
        llvm::cast<mlir::BlockArgument>(transfer.root).getOwner());
    resource = e.intrinsic(
        "amdgcn.make.buffer.rsrc",
        mlir::LLVM::LLVMPointerType::get(e.getContext(), ResourceSpace),
        {e.advance(transfer.root, e.getI8Type(), e.i64(-Half)),
         e.integer(e.getI16Type(), 0), e.i64(end), e.i32(Format)});
    resource = e.matrixHooks.pinned(e, resource, /*isUniform=*/true);
    half = e.matrixHooks.pinned(e, e.i32(Half), /*isUniform=*/true);
  }
  // Hidden too, or each read would get a counter of its own.
  Value moved = e.intrinsic("amdgcn.readfirstlane", e.getI32Type(),
                            e.add(transfer.fromRoot, half));
  Value offset = e.add(moved, transfer.fromBase);
  if (transfer.mask)
    offset = e.select(transfer.mask, offset, e.i32(end));
  return {resource, offset};
}

} // namespace symtile

#endif // SYMTILE_LOWERING_AMDGPU_RESOURCE_H
