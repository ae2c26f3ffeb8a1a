//===- Buffers.cpp - Filling buffers, at once or in the background --------===//

#include "lowering/distribute/Lower.h"
#include "lowering/distribute/MatrixHooks.h"
#include "lowering/distribute/SharedMatrix.h"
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
// The slots that a copy engine fills for one iteration share an arrival, which
// counts bytes. It has one phase under way at most, so one bit says which to
// wait for.
//===----------------------------------------------------------------------===//

namespace {
/// What each bit of a box's number adds to its coordinates and to its place.
struct Boxes {
  explicit Boxes(CopyWindowOp op) {
    BufferType type = op.getBuffer().getType();
    RankedTensorType tile = tileOf(type);
    for (bool isInner : {true, false}) {
      unsigned axis = isInner ? type.getInner() : 1 - type.getInner();
      for (uint32_t at = op.getMap()[isInner ? 6 : 5];
           at < tile.getDimSize(axis); at *= 2) {
        inner.push_back(isInner ? at : 0);
        outer.push_back(isInner ? 0 : at);
        places.push_back(
            placeOf(type, spreadBits(at, axisBits(tile.getShape(), axis))));
      }
    }
  }
  unsigned count() const { return 1U << places.size(); }
  /// Starting a box holds a wave up, so as many as can be take one each.
  unsigned waves(Emitter &e) const { return std::min(count(), e.block.warps); }

  SmallVector<uint32_t> inner, outer, places;
};
} // namespace

void symtile::beginWindows(Emitter &e, func::FuncOp kernel) {
  llvm::MapVector<Operation *, CopyWindowOp> copies;
  kernel.walk([&](CopyWindowOp op) { copies[ownerOf(op.getBuffer())] = op; });
  if (copies.empty())
    return;
  e.when(e.isZero(e.thread()), [&] {
    for (CopyWindowOp op : llvm::make_second_range(copies))
      e.matrixHooks.prefetchMap(e, op);
  });
  kernel.walk([&](AwaitOp await) {
    unsigned sharers = 0, wave = 0, slots = 0;
    for (Value slot : await.getSlots())
      if (CopyWindowOp copy = copies.lookup(ownerOf(slot))) {
        e.arrivals.rings[ownerOf(slot)] = {e.arrivals.count, wave, !sharers++};
        wave += Boxes(copy).waves(e);
        slots = ownerOf(slot).getSlots();
      }
    if (sharers)
      e.call("begin_arrivals", {},
             {e.i32(e.arrivals.count), e.i32(slots), e.i32(sharers)});
    e.arrivals.count += slots;
  });
  e.matrixHooks.publish(e);
  e.syncThreads();
  e.arrivals.phases = e.stackSlot(e.getI32Type());
  LLVM::StoreOp::create(e, e.i32(-1), e.arrivals.phases);
}

static Value phases(Emitter &e) {
  return LLVM::LoadOp::create(e, e.getI32Type(), e.arrivals.phases);
}

void symtile::drainWindows(Emitter &e) {
  e.call("drain_arrivals", {}, {e.i32(e.arrivals.count), phases(e)});
}

static Value arrivalOf(Emitter &e, Value buffer) {
  Value first = e.i32(e.arrivals.rings.lookup(ownerOf(buffer)).first);
  auto slot = buffer.getDefiningOp<SlotOp>();
  return slot ? e.add(first, e[slot.getIndex()]) : first;
}

void symtile::lower(Emitter &e, CopyWindowOp op) {
  auto ring = e.arrivals.rings.lookup(ownerOf(op.getBuffer()));
  Value arrival = arrivalOf(e, op.getBuffer());
  if (ring.leads) {
    Value bit = arith::ShLIOp::create(e, e.i32(1), arrival);
    LLVM::StoreOp::create(e, e.exclusiveOr(phases(e), bit), e.arrivals.phases);
  }

  Boxes boxes(op);
  unsigned waves = boxes.waves(e);
  Value turn = e.mask(arith::SubIOp::create(e, e.wave(), e.i32(ring.firstWave)),
                      e.block.warps - 1);
  e.when(e.compare(arith::CmpIPredicate::ult, turn, e.i32(waves)), [&] {
    Value chosen = e.call("elect", e.getI32Type());
    int64_t bytes =
        tileOf(op.getBuffer().getType()).getNumElements() * op.getMap()[1];
    e.call("expect_arrival", {},
           {e.select(e.isZero(turn), chosen, e.i32(0)), arrival, e.i32(bytes),
            e.resize(e[op.getFence()], e.getI32Type())});
    for (unsigned first = 0; first < boxes.count(); first += waves) {
      Value box = e.either(e.mask(turn, waves - 1), e.i32(first));
      auto moved = [&](Value start, ArrayRef<uint32_t> steps) {
        return e.add(start, e.image(box, steps));
      };
      e.matrixHooks.copyBox(
          e, {op, chosen, moved(e[op.getOuter()], boxes.outer),
              moved(e[op.getInner()], boxes.inner),
              moved(offsetOf(e, op.getBuffer()), boxes.places), arrival});
    }
  });
}

void symtile::lower(Emitter &e, AwaitOp op) {
  unsigned copies = 0;
  bool publishes = false;
  for (Value slot : op.getSlots()) {
    if (e.arrivals.rings.contains(ownerOf(slot))) {
      if (e.arrivals.rings.lookup(ownerOf(slot)).leads)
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
