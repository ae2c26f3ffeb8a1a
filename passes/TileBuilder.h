//===- TileBuilder.h - Builds tile arithmetic -------------------*- C++ -*-===//

#ifndef SYMTILE_PASSES_TILEBUILDER_H
#define SYMTILE_PASSES_TILEBUILDER_H

#include "passes/Passes.h"

namespace symtile {

/// Inserts before an op, at its location. For tiles with no layout yet.
class TileBuilder : public mlir::ImplicitLocOpBuilder {
public:
  explicit TileBuilder(mlir::Operation *op)
      : ImplicitLocOpBuilder(op->getLoc(), op) {}

  /// A scalar, or a tile of the same rank, repeated to the shape of `like`.
  mlir::Value stretch(mlir::Value value, mlir::Type like) {
    mlir::Type type = withElement(like, getElementTypeOrSelf(value));
    if (type == value.getType())
      return value;
    if (isTile(value.getType()))
      return createOrFold<BroadcastOp>(type, value);
    return createOrFold<SplatOp>(type, value);
  }

  mlir::Value integer(mlir::Type type, int64_t value) {
    return stretch(
        mlir::arith::ConstantOp::create(
            *this, getIntegerAttr(getElementTypeOrSelf(type), value)),
        type);
  }

  mlir::Value toI64(mlir::Value value) {
    mlir::Type type = withElement(value.getType(), getI64Type());
    if (type == value.getType())
      return value;
    return createOrFold<mlir::arith::ExtSIOp>(type, value);
  }

  /// `mask`, which may be null, and `condition`.
  mlir::Value both(mlir::Value mask, mlir::Value condition) {
    return mask ? createOrFold<mlir::arith::AndIOp>(mask, condition)
                : condition;
  }

  mlir::Value compareWithWorld(mlir::arith::CmpIPredicate predicate,
                               mlir::Value peers) {
    return mlir::arith::CmpIOp::create(
        *this, predicate, peers,
        stretch(WorldSizeOp::create(*this), peers.getType()));
  }
};

} // namespace symtile

#endif // SYMTILE_PASSES_TILEBUILDER_H
