// RUN: %opt %s --verify-diagnostics --pass-pipeline='builtin.module(func.func(symtile-stage-operands{target=sm_90},symtile-pipeline-loops{default-stages=3 async-copies=true arrivals=8}))' | FileCheck %s --check-prefix=RING
// RUN: %opt %s --verify-diagnostics --pass-pipeline='builtin.module(func.func(symtile-stage-operands{target=gfx942},symtile-pipeline-loops))' | FileCheck %s --check-prefix=HELD

!shared = !symtile.ptr<f16, symmetric>
!words = !symtile.ptr<i64, symmetric>
!at = tensor<64x64xi32>
!tile = tensor<64x64xf16>
!sum = tensor<64x64xf32>

// The wait goes with the copy, in the prologue and in the loop.
// RING-LABEL: @guarded
// RING: symtile.buffer 3
// RING: scf.for
// RING: scf.if
// RING: symtile.wait
// RING: symtile.copy_window
// RING: scf.for
// RING-NOT: symtile.wait
// RING: symtile.await
// RING: symtile.multiply wgmma 16 in_flight
// RING-NEXT: symtile.sync_threads
// RING: scf.if
// RING: symtile.wait
// RING: symtile.copy_window {{.*}} fence %true map [0, 2, -4, 64, 64, 64, 64]
// RING: symtile.finish

// HELD-LABEL: @guarded
// HELD: scf.if
// HELD: symtile.wait
// HELD: symtile.load
// HELD: scf.for
// HELD-NOT: symtile.wait
// HELD: symtile.stage
// HELD: scf.if
// HELD: symtile.wait
// HELD: symtile.load
// HELD: symtile.multiply
func.func @guarded(%a: !shared {symtile.divisibility = 16 : i32}, %ready: !words,
                   %out: !symtile.ptr<f32>, %n: i32, %at: !at, %b: !tile, %c: !sum) {
  %0 = arith.constant 0 : i32
  %1 = arith.constant 1 : i32
  %64 = arith.constant 64 : i32
  %one = arith.constant 1 : i64
  %r = scf.for %i = %0 to %n step %64 iter_args(%sum = %c) -> !sum : i32 {
    symtile.wait %ready[%i], %one from %0 : (!words, i32, i64, i32) -> ()
    %x = symtile.load %a[%at] : (!shared, !at) -> !tile
    %w = symtile.window %x at [%i, %0] shape [%n, %64] strides [%64, %1] : !tile, i32, i32, i32, i32
    %d = symtile.dot %w, %b, %sum : !tile, !tile -> !sum
    scf.yield %d : !sum
  }
  symtile.store %out[%at], %r : (!symtile.ptr<f32>, !at, !sum) -> ()
  return
}

// A peer may be waiting for the signal, so the wait stays, and its load with it.
// RING-LABEL: @ring
// RING-NOT: symtile.wait
// RING: scf.for
// RING-NEXT: symtile.wait
// RING-NEXT: symtile.load
// HELD-LABEL: @ring
// HELD-NOT: symtile.wait
// HELD: scf.for
// HELD-NEXT: symtile.wait
// HELD-NEXT: symtile.load
func.func @ring(%a: !shared, %ready: !words, %out: !symtile.ptr<f32>, %n: i32, %one: i64,
                %at: !at, %b: !tile, %c: !sum) {
  %r = scf.for %i = %n to %n step %n iter_args(%sum = %c) -> !sum : i32 {
    symtile.wait %ready[%i], %one from %n : (!words, i32, i64, i32) -> ()
    // expected-remark @+1 {{which has to stay behind the signal or atomic at line}}
    %x = symtile.load %a[%at] : (!shared, !at) -> !tile
    %d = symtile.dot %x, %b, %sum : !tile, !tile -> !sum
    %old = symtile.atomic add release system %ready[%n], %one : (!words, i32, i64) -> i64
    scf.yield %d : !sum
  }
  symtile.store %out[%at], %r : (!symtile.ptr<f32>, !at, !sum) -> ()
  return
}

// The first copies start before the fixed operand is staged, and the first multiply
// before the barrier that frees a slot.
// RING-LABEL: @chained
// RING: symtile.copy_window
// RING: symtile.stage
// RING-NEXT: symtile.sync_threads
// RING: symtile.await
// RING-NOT: symtile.sync_threads
// RING: %[[FIRST:.*]] = symtile.multiply wgmma 16 in_flight
// RING-NEXT: symtile.sync_threads
// RING: symtile.copy_window
// RING: %[[DONE:.*]] = symtile.finish %[[FIRST]]
// RING: arith.truncf %[[DONE]]
// RING: symtile.multiply wgmma 16 %
// HELD-LABEL: @chained
// HELD-NOT: in_flight
func.func @chained(%a: !symtile.ptr<f16> {symtile.divisibility = 16 : i32},
                   %out: !symtile.ptr<f32>, %n: i32, %at: !at, %q: !tile, %c: !sum) {
  %0 = arith.constant 0 : i32
  %1 = arith.constant 1 : i32
  %64 = arith.constant 64 : i32
  %r = scf.for %i = %0 to %n step %64 iter_args(%sum = %c) -> !sum : i32 {
    %x = symtile.load %a[%at] : (!symtile.ptr<f16>, !at) -> !tile
    %w = symtile.window %x at [%i, %0] shape [%n, %64] strides [%64, %1] : !tile, i32, i32, i32, i32
    %s = symtile.dot %q, %w, %c : !tile, !tile -> !sum
    %p = arith.truncf %s : !sum to !tile
    %d = symtile.dot %p, %w, %sum : !tile, !tile -> !sum
    scf.yield %d : !sum
  }
  symtile.store %out[%at], %r : (!symtile.ptr<f32>, !at, !sum) -> ()
  return
}
