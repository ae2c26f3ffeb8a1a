//===- ExpandRoutes.cpp - dispatch and combine as puts and gets -----------===//

#include "passes/TileBuilder.h"

namespace symtile {
#define GEN_PASS_DEF_EXPANDROUTES
#include "passes/Passes.h.inc"
} // namespace symtile

using namespace mlir;
using namespace symtile;

namespace {
/// One column of the routes, for each element of the rows.
struct Route {
  Value offsets, peers;
};

struct ExpandRoutes : symtile::impl::ExpandRoutesBase<ExpandRoutes> {
  void runOnOperation() override;
};
} // namespace

template <typename Op>
static SmallVector<Route> expand(TileBuilder &b, Op op, Type rows) {
  int64_t height = shapeOf(rows)[0], width = shapeOf(rows)[1];
  auto tile = [&](ArrayRef<int64_t> shape) {
    return RankedTensorType::get(shape, b.getI32Type());
  };
  Value columns = ReshapeOp::create(b, tile({1, width}),
                                    ArangeOp::create(b, tile({width})));
  columns = b.stretch(b.toI64(columns), rows);

  CheckPeerOp::create(
      b, b.compareWithWorld(arith::CmpIPredicate::sge, op.getPeers()),
      op.getPeers());

  SmallVector<Route> routes;
  for (int64_t i = 0; i < shapeOf(op.getPeers().getType())[1]; ++i) {
    auto column = [&](Value all) -> Value {
      return ReshapeOp::create(b, tile({height, 1}),
                               TakeOp::create(b, tile({height}), all, i, 1));
    };
    Value slots = b.toI64(column(op.getSlots()));
    Value starts = arith::MulIOp::create(
        b, slots, b.stretch(op.getStride(), slots.getType()));
    routes.push_back(
        {arith::AddIOp::create(b, b.stretch(starts, rows), columns),
         b.stretch(column(op.getPeers()), rows)});
  }
  return routes;
}

static void expandDispatch(DispatchOp op) {
  TileBuilder b(op);
  for (Route route : expand(b, op, op.getRows().getType()))
    PutOp::create(b, op.getBuffer(), route.offsets, op.getRows(), route.peers,
                  op.getMask(), IntegerAttr())
        ->setAttr(CheckedAttr, b.getUnitAttr());
  op.erase();
}

static void expandCombine(CombineOp op) {
  TileBuilder b(op);
  Type stored = op.getType().clone(op.getBuffer().getType().getElementType());
  SmallVector<Value> parts;
  for (Route route : expand(b, op, op.getType())) {
    auto get = GetOp::create(b, stored, op.getBuffer(), route.offsets,
                             route.peers, op.getMask());
    get->setAttr(CheckedAttr, b.getUnitAttr());
    parts.push_back(get);
  }
  Value sum = arith::ConstantOp::create(b, b.getZeroAttr(op.getType()));
  for (Value part : parts) {
    if (stored != op.getType())
      part = arith::ExtFOp::create(b, op.getType(), part);
    sum = arith::AddFOp::create(b, sum, part);
  }
  op.replaceAllUsesWith(sum);
  op.erase();
}

void ExpandRoutes::runOnOperation() {
  getOperation().walk([](DispatchOp op) { expandDispatch(op); });
  getOperation().walk([](CombineOp op) { expandCombine(op); });
}
