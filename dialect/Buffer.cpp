//===- Buffer.cpp - Where a matrix lies in shared memory ------------------===//

#include "dialect/Buffer.h"

using namespace mlir;
using namespace symtile;

/// Lanes that read neighbouring vectors from runs this far apart fill the
/// banks.
static constexpr unsigned PaddingBytes = 32;

static unsigned bytesOf(Type element) {
  return element.getIntOrFloatBitWidth() / 8;
}

/// The places of a tile whose index bits are laid out in `order`.
static SmallVector<uint32_t> placesInOrder(RankedTensorType tile,
                                           ArrayRef<uint32_t> order) {
  SmallVector<uint32_t> places(order.size());
  for (auto [position, bit] : llvm::enumerate(order))
    places[llvm::countr_zero(bit)] = bytesOf(tile.getElementType()) << position;
  return places;
}

BufferType symtile::panelBuffer(RankedTensorType tile, unsigned inner,
                                Swizzle swizzle) {
  unsigned size = bytesOf(tile.getElementType());
  unsigned width = std::min<int64_t>(BankBytes, tile.getDimSize(inner) * size);
  SmallVector<uint32_t> order = bitsOf(axisBits(tile.getShape(), inner));
  SmallVector<uint32_t> rows = bitsOf(axisBits(tile.getShape(), 1 - inner));
  order.insert(order.begin() + llvm::Log2_32(width / size), rows.begin(),
               rows.end());
  SmallVector<uint32_t> places = placesInOrder(tile, order);

  unsigned vectorBits = width > VectorBytes ? llvm::Log2_32(width) - 4 : 0;
  for (uint32_t row : rows) {
    uint32_t &place = places[llvm::countr_zero(row)];
    if (swizzle == Swizzle::None || !vectorBits || place < BankBytes)
      continue;
    unsigned step = llvm::Log2_32(place / BankBytes);
    if (step < vectorBits || swizzle == Swizzle::Rotating ||
        (swizzle == Swizzle::RotatingWide && place > 8 * width))
      place ^= VectorBytes << (step % vectorBits);
  }
  return BufferType::get(tile.getContext(), tile.getDimSize(0),
                         tile.getDimSize(1), tile.getElementType(), inner,
                         places, /*padding=*/0);
}

BufferType symtile::paddedBuffer(RankedTensorType tile, unsigned inner,
                                 ArrayRef<uint32_t> apart) {
  SmallVector<uint32_t> order = bitsOf(axisBits(tile.getShape(), inner));
  // The highest rows share a run, since one read never holds two of them.
  llvm::append_range(
      order, llvm::reverse(bitsOf(axisBits(tile.getShape(), 1 - inner))));
  llvm::erase_if(order,
                 [&](uint32_t bit) { return llvm::is_contained(apart, bit); });
  unsigned runBits = llvm::Log2_32(RunBytes / bytesOf(tile.getElementType()));
  if (order.size() < runBits)
    return {};
  order.insert(order.begin() + runBits, apart.begin(), apart.end());
  return BufferType::get(tile.getContext(), tile.getDimSize(0),
                         tile.getDimSize(1), tile.getElementType(), inner,
                         placesInOrder(tile, order), PaddingBytes);
}

LogicalResult BufferType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 unsigned rows, unsigned columns, Type element,
                                 unsigned inner, ArrayRef<uint32_t> places,
                                 unsigned) {
  if (!element.isIntOrFloat() || inner > 1 || places.size() > 20 ||
      uint64_t{rows} * columns != uint64_t{1} << places.size())
    return emitError() << "a buffer holds numbers, and has an inner axis of 0 "
                          "or 1 and a place for each bit of an index";
  return success();
}

RankedTensorType symtile::tileOf(BufferType buffer) {
  return RankedTensorType::get({buffer.getRows(), buffer.getColumns()},
                               buffer.getElementType());
}

uint32_t symtile::placeOf(BufferType buffer, uint32_t index) {
  uint32_t place = 0;
  for (uint32_t bit : bitsOf(index))
    place ^= buffer.getPlaces()[llvm::countr_zero(bit)];
  return place;
}

unsigned symtile::slotBytesOf(BufferType buffer) {
  unsigned bytes = bytesOf(buffer.getElementType())
                   << buffer.getPlaces().size();
  if (buffer.getPadding())
    return bytes + bytes / RunBytes * buffer.getPadding();
  return llvm::alignTo(bytes, RunBytes);
}

unsigned symtile::panelBytesOf(BufferType buffer) {
  unsigned side = buffer.getInner() ? buffer.getColumns() : buffer.getRows();
  return std::min(BankBytes, side * bytesOf(buffer.getElementType()));
}

Layout symtile::inPlaceOrder(BufferType buffer, BlockShape block) {
  SmallVector<uint32_t> order = bitsOf((1U << buffer.getPlaces().size()) - 1);
  llvm::sort(order, [&](uint32_t a, uint32_t b) {
    return placeOf(buffer, a) < placeOf(buffer, b);
  });
  return Layout::inOrder(order, VectorBytes / bytesOf(buffer.getElementType()),
                         block);
}

BufferOp symtile::ownerOf(Value buffer) {
  auto slot = buffer.getDefiningOp<SlotOp>();
  return slot ? ownerOf(slot.getRing()) : buffer.getDefiningOp<BufferOp>();
}

bool symtile::isUsedBy(BufferOp buffer, function_ref<bool(Operation *)> is) {
  return llvm::any_of(buffer->getUsers(), [&](Operation *user) {
    return isa<SlotOp>(user) ? llvm::any_of(user->getUsers(), is) : is(user);
  });
}
