//===- Layout.h - The algebra of tile layouts -------------------*- C++ -*-===//
//
// Sides are powers of two, so each axis of a tile is a field of bits in an
// element's row-major index, and a set of axes is a mask. Broadcasting, slicing
// and reducing then all become packing or spreading bits.
//
//===----------------------------------------------------------------------===//

#ifndef SYMTILE_DIALECT_LAYOUT_H
#define SYMTILE_DIALECT_LAYOUT_H

#include "dialect/Dialect.h"

namespace symtile {

/// The bits of `value` under `mask`, moved down to be adjacent.
uint32_t packBits(uint32_t value, uint32_t mask);
/// The inverse of packBits.
uint32_t spreadBits(uint32_t value, uint32_t mask);
/// Each set bit of `mask`, lowest first.
llvm::SmallVector<uint32_t> bitsOf(uint32_t mask);
/// The bits of an index that hold the coordinate along `axis`.
uint32_t axisBits(llvm::ArrayRef<int64_t> shape, unsigned axis);
/// The bits of a result's index that say which source element it repeats.
uint32_t sourceBits(BroadcastOp op);
/// The index in the source of the result's element `index`.
uint32_t sourceIndex(PermuteOp op, uint32_t index);
/// The inverse of sourceIndex.
uint32_t resultIndex(PermuteOp op, uint32_t index);

struct BlockShape {
  unsigned waveSize;
  unsigned warps;
  unsigned threads() const { return waveSize * warps; }
};

/// The value of a LayoutAttr. Every basis is zero or a bit of its own.
struct Layout {
  using Bases = llvm::SmallVector<uint32_t, 8>;
  Bases registers, lanes, warps;

  /// A scalar: every thread holds a copy.
  static Layout scalar(BlockShape block);
  /// Up to `vector` neighbours along `axis` in a thread, and the next ones in
  /// the next lanes.
  static Layout blocked(llvm::ArrayRef<int64_t> shape, unsigned axis,
                        unsigned vector, BlockShape block);
  /// Hands out the index bits in `order`: to `vector` registers, the lanes, the
  /// warps and further registers.
  static Layout inOrder(llvm::ArrayRef<uint32_t> order, unsigned vector,
                        BlockShape block);
  static Layout of(LayoutAttr attr);
  /// The layout of a scalar, or of a tile that has been given one.
  static Layout of(mlir::Type type, BlockShape block);

  LayoutAttr toAttr(mlir::MLIRContext *context) const;
  bool operator==(const Layout &) const = default;

  /// Whether this spreads exactly `elements` over `block`.
  bool covers(int64_t elements, BlockShape block) const;

  unsigned numRegisters() const { return 1U << registers.size(); }
  /// The element in register `reg` of thread 0.
  uint32_t elementOf(unsigned reg) const;
  /// The register that holds `element`, in the threads that have it.
  unsigned registerOf(uint32_t element) const;
  /// The bits of an index that the register number decides.
  uint32_t registerBits() const;
  /// The bases of the thread number: lanes, then warps.
  Bases threads() const;
  /// The bits of the thread number that only tell copies apart. Of the threads
  /// that hold an element, the one with these clear owns it.
  uint32_t copyBits() const;
  /// How many consecutive registers hold elements `stride` apart.
  unsigned run(uint32_t stride) const;

  /// The layout of a tile indexed by only the `kept` bits.
  Layout project(uint32_t kept) const;
  /// A layout that projects to this one, of a tile with the further index bits
  /// `added`, which go to registers.
  Layout extend(uint32_t added) const;
  /// The same places, for a tile whose index bits `rename` has permuted.
  Layout relabel(llvm::function_ref<uint32_t(uint32_t)> rename) const;
};

} // namespace symtile

#endif // SYMTILE_DIALECT_LAYOUT_H
