//===- VectorBuilder.h - Builds one thread's arithmetic ---------*- C++ -*-===//
//
// A thread's part of a tile is a vector. Wherever one is expected a scalar will
// do too, as a vector of one.
//
//===----------------------------------------------------------------------===//

#ifndef SYMTILE_LOWERING_DISTRIBUTE_VECTORBUILDER_H
#define SYMTILE_LOWERING_DISTRIBUTE_VECTORBUILDER_H

#include "dialect/Dialect.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace symtile {

using mlir::Value;
using Values = llvm::SmallVector<Value>;

unsigned lengthOf(Value vector);

class VectorBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  Value integer(mlir::Type type, int64_t value);
  Value like(Value other, int64_t value) {
    return integer(other.getType(), value);
  }
  Value i32(int64_t value) { return integer(getI32Type(), value); }
  Value i64(int64_t value) { return integer(getI64Type(), value); }
  Value zero(mlir::Type type);

  Value add(Value a, Value b);
  Value add(Value a, int64_t b) { return b ? add(a, like(a, b)) : a; }
  Value mask(Value a, int64_t bits);
  Value exclusiveOr(Value a, Value b);
  /// The XOR of the `images` of the bits that are set in `a`.
  Value image(Value a, llvm::ArrayRef<uint32_t> images);
  Value shiftLeft(Value a, unsigned bits);
  Value shiftRight(Value a, unsigned bits);
  Value compare(mlir::arith::CmpIPredicate predicate, Value a, Value b);
  Value isZero(Value a);
  Value isNonzero(Value a);
  Value select(Value condition, Value a, Value b);
  /// Zero-extends or truncates integers to the width of `element`.
  Value resize(Value a, mlir::Type element);
  Value signExtend(Value a, mlir::Type element);
  Value bitcast(Value a, mlir::Type type);
  /// The bits of a scalar, in an i64, and back.
  Value toWord(Value scalar);
  Value fromWord(Value word, mlir::Type type);

  // In these a null condition is true.
  Value orTrue(Value condition);
  Value both(Value a, Value b);
  Value either(Value a, Value b);
  Value negate(Value condition);
  Value any(Value conditions);
  /// The same condition, with the code that it guards moved out of the way.
  Value rarely(Value condition);
  void when(Value condition, llvm::function_ref<void()> body);
  Value choose(Value condition, llvm::function_ref<Value()> body,
               Value otherwise);

  /// Null stays null.
  Value at(Value vector, unsigned index);
  Value pick(Value vector, llvm::ArrayRef<int32_t> indices);
  Value slice(Value vector, unsigned start, unsigned length);
  Value splat(Value scalar, unsigned length);
  Value join(llvm::ArrayRef<Value> scalars);
  /// Of equal vectors, a power of two in number.
  Value concat(llvm::ArrayRef<Value> vectors);

  /// The name is without "llvm.". In these two, null if `result` is.
  Value intrinsic(const llvm::Twine &name, mlir::Type result,
                  mlir::ValueRange operands);
  Value assembly(mlir::Type result, llvm::StringRef text,
                 llvm::StringRef constraints, mlir::ValueRange operands,
                 bool hasEffects = true);

private:
  /// Null unless the element can be had without the vector.
  Value recompute(Value vector, unsigned index);

  llvm::DenseMap<std::pair<Value, unsigned>, Value> elements;
};

} // namespace symtile

#endif // SYMTILE_LOWERING_DISTRIBUTE_VECTORBUILDER_H
