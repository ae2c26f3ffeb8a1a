//===- Lower.h - The lowering of each op, by file ---------------*- C++ -*-===//

#ifndef SYMTILE_LOWERING_DISTRIBUTE_LOWER_H
#define SYMTILE_LOWERING_DISTRIBUTE_LOWER_H

#include "lowering/distribute/Emitter.h"
#include "runtime/device/Abi.h"

namespace symtile {

// Distribute.cpp

/// The tile is the unit of unrolling; more only costs registers.
void neverUnroll(mlir::Operation *loop);

// Arithmetic.cpp

/// A constant or an elementwise op, on vectors of `length`, or on scalars if
/// that is zero.
Values lowerArithmetic(Emitter &e, mlir::Operation *op,
                       llvm::ArrayRef<Value> operands, unsigned length);
/// Between two float types of the kernel.
Value convertFloat(Emitter &e, Value value, mlir::Type from, mlir::Type to);

// Shapes.cpp

/// Moves elements between threads and registers.
Value changeLayout(Emitter &e, Value value, const Layout &from,
                   const Layout &to);
/// Gives the holders of each element the value that its owner has.
Value shareFromOwners(Emitter &e, Value value, const Layout &layout);
/// The register of `from` for each of `to`, given the source of each element.
Value pickElements(Emitter &e, Value value, const Layout &from,
                   const Layout &to,
                   llvm::function_ref<uint32_t(uint32_t)> source);
void lower(Emitter &e, ArangeOp op);
void lower(Emitter &e, SplatOp op);
void lower(Emitter &e, BroadcastOp op);
void lower(Emitter &e, ReshapeOp op);
void lower(Emitter &e, PermuteOp op);
void lower(Emitter &e, GatherOp op);
void lower(Emitter &e, HintOp op);
void lower(Emitter &e, TakeOp op);
void lower(Emitter &e, ConvertLayoutOp op);

// Folds.cpp

void lower(Emitter &e, ReduceOp op);
void lower(Emitter &e, ScanOp op);

// Memory.cpp

/// A thread's part of an access, cut into vectors that are one transfer each.
class Pieces {
public:
  Pieces(Emitter &e, AccessOpInterface op, unsigned width);
  /// The widest that `op` allows on a GPU.
  static unsigned widest(Emitter &e, AccessOpInterface op);
  /// How many of a thread's elements follow each other, whatever their mask.
  static unsigned longest(Emitter &e, AccessOpInterface op);
  /// How many neighbours along such a run have the same mask. `op` has one.
  static unsigned underOneMask(Emitter &e, AccessOpInterface op);

  /// The first register of each piece.
  llvm::SmallVector<unsigned> starts() const;
  Value pointer(unsigned reg) const;
  /// Null if always set.
  Value mask(unsigned reg) const;
  /// The same, and only in the element's owner.
  Value ownerMask(unsigned reg) const;
  /// An ordinary read of a piece.
  Transfer reading(unsigned reg) const;
  Value load(Value address, Value mask, bool isVolatile) const;
  void store(Value address, Value mask, bool isVolatile, Value piece) const;

  const Layout layout;
  const unsigned width;
  const mlir::Type element;

private:
  Transfer transfer(Value address, Value mask, bool isVolatile) const;

  Emitter &e;
  mutable AccessOpInterface op;
  Value owner, nearRoot;
  /// The bits of an index along which the offsets count up by one.
  uint32_t runBits = 0;
  /// The pointer of each register that starts such a run.
  llvm::DenseMap<unsigned, Value> runStarts;
};

/// Fails unless each word that `op` must not tear fits one transfer.
mlir::LogicalResult checkWords(Emitter &e, AccessOpInterface op);
/// The first user of each batch of loads that are all asked for before any is
/// used, where the batch has many vectors yet fits a thread's registers.
llvm::DenseSet<mlir::Operation *> usersOfBatches(Emitter &e,
                                                 mlir::Block &block);
void lower(Emitter &e, OffsetOp op);
void lower(Emitter &e, PointerCastOp op);
void lower(Emitter &e, LoadOp op);
void lower(Emitter &e, StoreOp op);

// Atomics.cpp

abi::AtomicOp encodeAtomic(AtomicKind kind, mlir::Type element);
void lower(Emitter &e, AtomicOp op);

// Waits.cpp

void lower(Emitter &e, WaitOp op);
void lower(Emitter &e, PollOp op);
void lower(Emitter &e, WatchdogOp op);

// Peers.cpp

/// What to add to a symmetric address to reach a mapped peer's.
Value peerBytes(Emitter &e, PointerType pointer, Value peer);

void lower(Emitter &e, PeerOffsetOp op);
void lower(Emitter &e, IsMappedOp op);
mlir::LogicalResult lower(Emitter &e, ProxyOp op);
void lower(Emitter &e, PutBytesOp op);
void lower(Emitter &e, GetBytesOp op);
void lower(Emitter &e, FenceOp op);
void lower(Emitter &e, QuietOp op);
void lower(Emitter &e, BarrierOp op);

// Buffers.cpp

void beginWindows(Emitter &e, mlir::func::FuncOp kernel);
/// Waits until no copy engine has work for this block.
void drainWindows(Emitter &e);
void lower(Emitter &e, BufferOp op);

void lower(Emitter &e, StageOp op);
void lower(Emitter &e, CopyOp op);
void lower(Emitter &e, CopyWindowOp op);
void lower(Emitter &e, CommitOp op);
void lower(Emitter &e, AwaitOp op);

// Multiply.cpp

void lower(Emitter &e, MultiplyOp op);
void lower(Emitter &e, FinishOp op);

// Checks.cpp, for an instrumented kernel

uint64_t writtenArgumentsOf(mlir::func::FuncOp kernel);
/// Tells the race checker of `op`. Returns whether that leaves nothing to do.
bool lowerChecked(Emitter &e, mlir::Operation *op);
/// Returns the old values, in their owners.
Value checkedUpdate(Emitter &e, AtomicOp op);
void finishChecked(Emitter &e, mlir::LLVM::LLVMFuncOp function);

// Reports.cpp

/// A name or path, safe to put in the text of a Record.
std::string escapeBraces(llvm::StringRef text);
/// "file:line" of the current op.
std::string currentLine(Emitter &e);
/// The address of "file:line: " and `text`, for the current op.
Value locatedText(Emitter &e, const llvm::Twine &text);
/// `values` are i64.
void report(Emitter &e, abi::RecordKind kind, Value text, Values values);
/// Of `vector`, the element of the first register in which `chosen` is set.
Value firstChosen(Emitter &e, Value chosen, Value vector);
void lower(Emitter &e, PrintOp op);
void lower(Emitter &e, AssertOp op);
void lower(Emitter &e, CheckPeerOp op);

} // namespace symtile

#endif // SYMTILE_LOWERING_DISTRIBUTE_LOWER_H
