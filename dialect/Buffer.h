//===- Buffer.h - Where a matrix lies in shared memory ----------*- C++ -*-===//
//
// Like a layout, this is a linear map over GF(2), but from the bits of an
// element's index to those of its byte offset.
//
//===----------------------------------------------------------------------===//

#ifndef SYMTILE_DIALECT_BUFFER_H
#define SYMTILE_DIALECT_BUFFER_H

#include "dialect/Layout.h"

namespace symtile {

/// The widest access to shared memory, and the unit that a swizzle moves.
inline constexpr unsigned VectorBytes = 16;
/// One pass over the banks.
inline constexpr unsigned BankBytes = 128;
/// Padding follows each run of this size. It is also the period of a swizzle,
/// and so the alignment of a buffer.
inline constexpr unsigned RunBytes = 1024;
/// A change of layout passes a larger tile through shared memory in rounds, so
/// that it never limits how many blocks are resident.
inline constexpr unsigned RoundBytes = 16 * 1024;

/// How the vectors of a row are permuted.
enum class Swizzle {
  None,
  /// By bits 7 to 9 of the offset. Copy engines and wgmma know this one.
  Standard,
  /// By the higher bits of the row too, for writers that transpose.
  Rotating,
  /// The same, but not by the bit of 8 rows, for reads of 16 lanes at a time.
  RotatingWide,
};

/// Panels of at most BankBytes along `inner`, each holding all the rows.
BufferType panelBuffer(mlir::RankedTensorType tile, unsigned inner,
                       Swizzle swizzle);
/// Unswizzled runs, which a wave can fill in the order of its lanes. Elements
/// that differ in the three index bits `apart` are in different banks. Null if
/// the tile is too small for that.
BufferType paddedBuffer(mlir::RankedTensorType tile, unsigned inner,
                        llvm::ArrayRef<uint32_t> apart);

mlir::RankedTensorType tileOf(BufferType buffer);
/// The offset of an element, before padding.
uint32_t placeOf(BufferType buffer, uint32_t index);
/// The bytes of one matrix, up to the start of the next.
unsigned slotBytesOf(BufferType buffer);
/// The bytes of a row in one panel.
unsigned panelBytesOf(BufferType buffer);
/// The layout whose threads hold the vectors in the order of their places.
Layout inPlaceOrder(BufferType buffer, BlockShape block);

/// The op that owns a buffer or a slot of it.
BufferOp ownerOf(mlir::Value buffer);
/// Whether an op of that kind uses the buffer or a slot of it.
bool isUsedBy(BufferOp buffer, llvm::function_ref<bool(mlir::Operation *)> is);

} // namespace symtile

#endif // SYMTILE_DIALECT_BUFFER_H
