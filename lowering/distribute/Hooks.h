//===- Hooks.h - Where the lowering differs between targets -----*- C++ -*-===//
//
// Most differences are in the device library. These are the ones that have to
// be made in the IR.
//
//===----------------------------------------------------------------------===//

#ifndef SYMTILE_LOWERING_DISTRIBUTE_HOOKS_H
#define SYMTILE_LOWERING_DISTRIBUTE_HOOKS_H

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace symtile {

class Emitter;

/// One aligned access of 1 to 16 bytes.
struct Transfer {
  mlir::Value address;
  /// i8, i16, i32, or a vector of 2 or 4 i32.
  mlir::Type type;
  unsigned bytes;
  /// Null if it always happens.
  mlir::Value mask;
  /// It goes to memory every time, whole.
  bool isVolatile;
  /// A peer may have written the memory since the kernel began.
  bool mayBeSymmetric;
  /// If set, a kernel argument within 2 GiB of the address. The sum of the two
  /// i32s is the distance in bytes, and the first is the same in all lanes.
  mlir::Value root, fromRoot, fromBase;
};

class Hooks {
public:
  virtual ~Hooks() = default;

  virtual unsigned globalSpace() const { return 1; }
  virtual unsigned sharedSpace() const { return 3; }
  virtual unsigned stackSpace() const { return 0; }
  /// Sets the calling convention, and adds to LLVM's function `attributes`.
  virtual void
  markKernel(mlir::LLVM::LLVMFuncOp kernel, unsigned threads,
             llvm::SmallVectorImpl<mlir::Attribute> &attributes) const {}

  /// The loads so far are all started before any later instruction.
  virtual void keepLoadsAbove(Emitter &e) const {}

  /// Comes before the kernel's first access to memory.
  virtual void awaitEarlierKernels(Emitter &e) const {}

  /// Whether lanes that leave a loop at different times are slow to rejoin.
  virtual bool divergesSlowly() const { return false; }

  /// Whether it is a load that acquires, and not a fence after it.
  virtual bool acquiresByLoading() const { return false; }

  /// Says how many waves shared memory leaves room for on one compute unit.
  virtual void
  limitWaves(Emitter &e, unsigned waves,
             llvm::SmallVectorImpl<mlir::Attribute> &attributes) const {}

  /// A 64-bit `value` in a register of its own, of which LLVM knows nothing.
  virtual mlir::Value opaque(Emitter &e, mlir::Value value) const {
    return value;
  }

  /// A branch round a masked load would make it wait for the one before.
  static mlir::Value addressOrZeros(Emitter &e, const Transfer &transfer);
  /// Zero where masked off.
  virtual mlir::Value load(Emitter &e, const Transfer &transfer) const;
  virtual void store(Emitter &e, const Transfer &transfer,
                     mlir::Value value) const;
  /// f32 to the bits of the nearest bf16.
  virtual mlir::Value roundToBFloat(Emitter &e, mlir::Value value) const;
};

const Hooks &amdgpuHooks();
const Hooks &nvptxHooks();
const Hooks &cpuHooks();

} // namespace symtile

#endif // SYMTILE_LOWERING_DISTRIBUTE_HOOKS_H
