//===- Shapes.cpp - Ops that only move elements ---------------------------===//

#include "dialect/Buffer.h"
#include "lowering/distribute/Lower.h"

using namespace mlir;
using namespace symtile;

Value symtile::pickElements(Emitter &e, Value value, const Layout &from,
                            const Layout &to,
                            function_ref<uint32_t(uint32_t)> source) {
  SmallVector<int32_t> registers;
  for (unsigned reg = 0; reg < to.numRegisters(); ++reg)
    registers.push_back(
        static_cast<int32_t>(from.registerOf(source(to.elementOf(reg)))));
  return e.pick(value, registers);
}

namespace {

/// One pass of a tile through shared memory. The `roundBits` of an element's
/// index say in which round it goes, and the rest, packed, say where.
class Exchange {
public:
  Exchange(Emitter &e, Type element, const Layout &from, const Layout &to);
  Value run(Value value);

private:
  unsigned widthOf(const Layout &layout) const;
  void spreadOverBanks(const Layout &layout);
  /// Of one index bit or many, counted in elements.
  uint32_t placeOf(uint32_t index) const;
  /// Calls `access` with each of this thread's vectors in `round`.
  void forEachVector(const Layout &layout, uint32_t round, Value shared,
                     function_ref<void(unsigned reg, unsigned width,
                                       Value pointer, Value inRound)>
                         access);

  Emitter &e;
  Type element;
  unsigned elementBytes;
  const Layout &from, &to;
  uint32_t placeBits = 0, roundBits = 0;
  /// What some bits of an index XOR into the place.
  llvm::SmallDenseMap<uint32_t, uint32_t> swizzle;
};

} // namespace

Exchange::Exchange(Emitter &e, Type element, const Layout &from,
                   const Layout &to)
    : e(e), element(element), elementBytes(element.getIntOrFloatBitWidth() / 8),
      from(from), to(to), placeBits(from.registerBits()) {
  for (uint32_t basis : from.threads())
    placeBits |= basis;
  unsigned limit = e.isSimd() ? e.target.sharedLimit / 2
                              : std::max(RoundBytes, e.spareShared());
  while (elementBytes << llvm::popcount(placeBits) > limit) {
    // Best is a bit with which every thread takes part in every round.
    uint32_t common = from.registerBits() & to.registerBits() & placeBits;
    uint32_t bit = llvm::bit_floor(common >= 16 ? common : placeBits);
    roundBits |= bit;
    placeBits &= ~bit;
  }
  if (!e.isSimd())
    for (const Layout *layout : {&from, &to})
      spreadOverBanks(*layout);
}

unsigned Exchange::widthOf(const Layout &layout) const {
  unsigned width = 1;
  for (uint32_t basis : layout.registers) {
    if (packBits(basis, placeBits) != width ||
        (!e.isSimd() && width * elementBytes == VectorBytes))
      break;
    width *= 2;
  }
  return width;
}

uint32_t Exchange::placeOf(uint32_t index) const {
  uint32_t place = packBits(index, placeBits);
  for (auto [bit, moves] : swizzle)
    place ^= index & bit ? moves : 0;
  return place;
}

/// Moves apart the lanes that are served together and would share a bank.
void Exchange::spreadOverBanks(const Layout &layout) {
  uint32_t banks = BankBytes / elementBytes;
  unsigned bytes = std::max(4U, widthOf(layout) * elementBytes);
  auto lanes =
      ArrayRef(layout.lanes).take_front(llvm::Log2_32(BankBytes / bytes));
  uint32_t unused =
      banks - std::max({widthOf(from), widthOf(to), 4 / elementBytes});
  for (uint32_t basis : lanes)
    unused &= ~placeOf(basis);
  for (uint32_t basis : lanes)
    if (placeOf(basis) && placeOf(basis) % banks == 0) {
      swizzle[basis] = unused & -unused;
      unused &= unused - 1;
    }
}

void Exchange::forEachVector(
    const Layout &layout, uint32_t round, Value shared,
    function_ref<void(unsigned, unsigned, Value, Value)> access) {
  unsigned width = widthOf(layout);
  uint32_t byRegister = roundBits & layout.registerBits();
  uint32_t byThread = roundBits & ~byRegister;
  Value inRound;
  if (byThread)
    inRound =
        e.compare(arith::CmpIPredicate::eq, e.threadIndex(layout, byThread),
                  e.i32(packBits(round, byThread)));
  Layout places =
      layout.relabel([&](uint32_t index) { return placeOf(index); });
  Value own = e.image(e.thread(), places.threads());
  uint32_t overlap = 0;
  for (uint32_t place : places.threads())
    overlap |= place;
  for (unsigned reg = 0; reg < layout.numRegisters(); reg += width) {
    if ((layout.elementOf(reg) ^ round) & byRegister)
      continue;
    uint32_t place = places.elementOf(reg);
    Value start =
        e.advance(shared, element, e.exclusiveOr(own, e.i32(place & overlap)));
    access(reg, width, e.advance(start, element, e.i32(place & ~overlap)),
           inRound);
  }
}

Value Exchange::run(Value value) {
  auto alignment = [&](unsigned width) {
    return std::min(16U, width * elementBytes);
  };
  std::map<unsigned, Value> parts;
  for (uint32_t i = 0; i < 1U << llvm::popcount(roundBits); ++i) {
    uint32_t round = spreadBits(i, roundBits);
    Value shared = e.useShared(elementBytes << llvm::popcount(placeBits));
    e.when(e.isOwner(from), [&] {
      forEachVector(from, round, shared,
                    [&](unsigned reg, unsigned width, Value at, Value inRound) {
                      e.when(inRound, [&] {
                        LLVM::StoreOp::create(e, e.slice(value, reg, width), at,
                                              alignment(width));
                      });
                    });
    });
    e.endSharedWrites();
    forEachVector(to, round, shared,
                  [&](unsigned reg, unsigned width, Value at, Value inRound) {
                    Value part =
                        LLVM::LoadOp::create(e, VectorType::get(width, element),
                                             at, alignment(width));
                    Value &held = parts[reg];
                    held = held ? e.select(inRound, part, held) : part;
                  });
  }
  return e.concat(llvm::to_vector(llvm::make_second_range(parts)));
}

static Value throughShared(Emitter &e, Value value, const Layout &from,
                           const Layout &to) {
  Type element = getElementTypeOrSelf(value);
  if (!element.isInteger(1))
    return Exchange(e, element, from, to).run(value);
  Type byte = e.getI8Type();
  return e.isNonzero(Exchange(e, byte, from, to).run(e.resize(value, byte)));
}

Value symtile::changeLayout(Emitter &e, Value value, const Layout &from,
                            const Layout &to) {
  if (from.threads() != to.threads())
    return throughShared(e, value, from, to);
  return pickElements(e, value, from, to, [](uint32_t index) { return index; });
}

Value symtile::shareFromOwners(Emitter &e, Value value, const Layout &layout) {
  return layout.copyBits() ? throughShared(e, value, layout, layout) : value;
}

/// The row-major index of each element that this thread holds.
static Value heldIndices(Emitter &e, const Layout &layout) {
  SmallVector<int32_t> elements;
  for (unsigned reg = 0; reg < layout.numRegisters(); ++reg)
    elements.push_back(static_cast<int32_t>(layout.elementOf(reg)));
  return e.add(e.splat(e.threadIndex(layout), elements.size()),
               arith::ConstantOp::create(e, e.getI32VectorAttr(elements)));
}

void symtile::lower(Emitter &e, ArangeOp op) {
  e.define(op, heldIndices(e, e.layoutOf(op)));
}

void symtile::lower(Emitter &e, SplatOp op) {
  e.define(op, e.splat(e[op.getSource()], e.layoutOf(op).numRegisters()));
}

void symtile::lower(Emitter &e, BroadcastOp op) {
  uint32_t kept = sourceBits(op);
  e.define(op, pickElements(e, e[op.getSource()], e.layoutOf(op.getSource()),
                            e.layoutOf(op), [&](uint32_t index) {
                              return packBits(index, kept);
                            }));
}

void symtile::lower(Emitter &e, ReshapeOp op) {
  e.define(op, e[op.getSource()]);
}

void symtile::lower(Emitter &e, PermuteOp op) {
  e.define(op, pickElements(e, e[op.getSource()], e.layoutOf(op.getSource()),
                            e.layoutOf(op), [&](uint32_t index) {
                              return sourceIndex(op, index);
                            }));
}

void symtile::lower(Emitter &e, GatherOp op) {
  Layout layout = e.layoutOf(op);
  Value source = e[op.getSource()];
  Type element = getElementTypeOrSelf(source);
  unsigned bytes = element.getIntOrFloatBitWidth() / 8;
  uint32_t elements = op.getType().getNumElements();
  Value shared = e.useShared(elements * bytes);
  Value own = heldIndices(e, layout);
  unsigned length = layout.numRegisters();
  e.when(e.isOwner(layout), [&] {
    for (unsigned reg = 0; reg < length; ++reg)
      LLVM::StoreOp::create(e, e.at(source, reg),
                            e.advance(shared, element, e.at(own, reg)), bytes);
  });
  e.endSharedWrites();

  uint32_t along = axisBits(shapeOf(op.getType()), op.getAxis());
  unsigned shift = along ? llvm::countr_zero(along) : 0;
  Value picked = e.add(e.mask(e.shiftLeft(e[op.getIndices()], shift), along),
                       e.mask(own, (elements - 1) & ~along));
  if (e.isSimd() && length > 1)
    return e.define(op,
                    LLVM::masked_gather::create(
                        e, source.getType(), e.advance(shared, element, picked),
                        e.integer(VectorType::get(length, e.getI1Type()), 1),
                        e.zero(source.getType()), e.getI32IntegerAttr(bytes)));
  Values parts;
  for (unsigned reg = 0; reg < length; ++reg)
    parts.push_back(LLVM::LoadOp::create(
        e, element, e.advance(shared, element, e.at(picked, reg)), bytes));
  e.define(op, e.join(parts));
}

void symtile::lower(Emitter &e, HintOp op) { e.define(op, e[op.getSource()]); }

void symtile::lower(Emitter &e, TakeOp op) {
  uint32_t along = axisBits(shapeOf(op.getSource().getType()), op.getAxis());
  e.define(op, pickElements(e, e[op.getSource()], e.layoutOf(op.getSource()),
                            e.layoutOf(op), [&](uint32_t index) {
                              return spreadBits(index, ~along) |
                                     spreadBits(op.getIndex(), along);
                            }));
}

void symtile::lower(Emitter &e, ConvertLayoutOp op) {
  e.define(op, changeLayout(e, e[op.getSource()], e.layoutOf(op.getSource()),
                            e.layoutOf(op)));
}
