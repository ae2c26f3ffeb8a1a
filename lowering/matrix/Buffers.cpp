//===- Buffers.cpp - Filling buffers, at once or in the background --------===//

#include "lowering/distribute/Lower.h"
#include "lowering/matrix/MatrixHooks.h"
#include "lowering/matrix/SharedMatrix.h"
#include "passes/Passes.h"

using namespace mlir;
using namespace symtile;

static bool isReadInBackground(Value buffer) {
  return isUsedBy(ownerOf(buffer), [](Operation *user) {
    auto multiply = dyn_cast<MultiplyOp>(user);
    return multiply && multiply.getUnit() == MatrixUnit::Wgmma;
  });
}

void symtile::lower(Emitter &e, BufferOp op) {
  e.reserveShared(rangeOf(op).end);
}

void symtile::lower(Emitter &e, StageOp op) {
  Layout layout = e.layoutOf(op.getSource());
  e.when(e.isOwner(layout), [&] {
    SharedMatrix(e, op.getBuffer(), layout).write(e[op.getSource()]);
  });
  if (isReadInBackground(op.getBuffer()) || e.arrivals.count)
    e.matrixHooks.publish(e);
}

/// Threads that hold the same elements all copy them, so that every wave has as
/// many copies under way.
void symtile::lower(Emitter &e, CopyOp op) {
  bool isPadded = op.getBuffer().getType().getPadding();
  Pieces pieces(e, op, VectorBytes / op.getBase().getType().getElementBytes());
  Layout layout = pieces.layout;
  if (isPadded)
    llvm::fill(layout.lanes, 0);
  SharedMatrix to(e, op.getBuffer(), layout);
  for (unsigned reg : pieces.starts())
    e.matrixHooks.copy(e, pieces.reading(reg), to.pointer(reg), isPadded);
}

void symtile::lower(Emitter &e, CommitOp) { e.matrixHooks.commitCopies(e); }

//===----------------------------------------------------------------------===//
// Windows
//
// Each slot that a copy engine fills has an arrival, which counts bytes. It has
// one copy under way at most, so one bit says which phase to wait for.
//===----------------------------------------------------------------------===//

void symtile::beginWindows(Emitter &e, func::FuncOp kernel) {
  kernel.walk([&](BufferOp ring) {
    if (isUsedBy(ring, llvm::IsaPred<CopyWindowOp>)) {
      e.arrivals.first[ring] = e.arrivals.count;
      e.arrivals.count += ring.getSlots();
    }
  });
  if (!e.arrivals.count)
    return;
  e.arrivals.phases = e.stackSlot(e.getI32Type());
  LLVM::StoreOp::create(e, e.i32(-1), e.arrivals.phases);
  e.call("begin_arrivals", {}, e.i32(e.arrivals.count));
}

static Value phases(Emitter &e) {
  return LLVM::LoadOp::create(e, e.getI32Type(), e.arrivals.phases);
}

void symtile::drainWindows(Emitter &e) {
  e.call("drain_arrivals", {}, {e.i32(e.arrivals.count), phases(e)});
}

static Value arrivalOf(Emitter &e, Value buffer) {
  Value first = e.i32(e.arrivals.first.lookup(ownerOf(buffer)));
  auto slot = buffer.getDefiningOp<SlotOp>();
  return slot ? e.add(first, e[slot.getIndex()]) : first;
}

void symtile::lower(Emitter &e, CopyWindowOp op) {
  BufferType type = op.getBuffer().getType();
  Value arrival = arrivalOf(e, op.getBuffer());
  Value bit = arith::ShLIOp::create(e, e.i32(1), arrival);
  LLVM::StoreOp::create(e, e.exclusiveOr(phases(e), bit), e.arrivals.phases);

  RankedTensorType tile = tileOf(type);
  unsigned axis = type.getInner();
  int64_t boxRows = op.getMap()[5], boxColumns = op.getMap()[6];
  e.when(e.isZero(e.wave()), [&] {
    Value chosen = e.call("elect", e.getI32Type());
    e.call("expect_arrival", {},
           {chosen, arrival, e.i32(tile.getNumElements() * op.getMap()[1]),
            e.resize(e[op.getFence()], e.getI32Type())});
    for (int64_t x = 0; x < tile.getDimSize(axis); x += boxColumns)
      for (int64_t y = 0; y < tile.getDimSize(1 - axis); y += boxRows) {
        uint32_t index = spreadBits(x, axisBits(tile.getShape(), axis)) |
                         spreadBits(y, axisBits(tile.getShape(), 1 - axis));
        e.matrixHooks.copyBox(
            e,
            {op, chosen, e.add(e[op.getOuter()], y), e.add(e[op.getInner()], x),
             e.add(offsetOf(e, op.getBuffer()), placeOf(type, index)),
             arrival});
      }
  });
}

void symtile::lower(Emitter &e, AwaitOp op) {
  unsigned copies = 0;
  bool publishes = false;
  for (Value slot : op.getSlots()) {
    if (e.arrivals.first.contains(ownerOf(slot))) {
      e.call("await_arrival", {}, {arrivalOf(e, slot), phases(e)});
      continue;
    }
    RankedTensorType tile = tileOf(cast<BufferType>(slot.getType()));
    copies += llvm::divideCeil(tile.getNumElements() *
                                   tile.getElementTypeBitWidth() / 8,
                               VectorBytes * e.block.threads());
    publishes |= isReadInBackground(slot);
  }
  if (copies)
    e.matrixHooks.awaitCopies(e, op.getLater(), op.getLater() * copies,
                              e[op.getFull()]);
  if (publishes)
    e.matrixHooks.publish(e);
}
