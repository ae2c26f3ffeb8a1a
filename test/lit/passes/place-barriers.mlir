// RUN: %opt %s --pass-pipeline='builtin.module(func.func(symtile-place-barriers))' | FileCheck %s

!p = !symtile.ptr<i32>
!tile = tensor<128xi32, #symtile.layout<register = [], lane = [1, 2, 4, 8, 16], warp = [32, 64]>>
!other = tensor<128xi32, #symtile.layout<register = [], lane = [4, 8, 16, 32, 64], warp = [1, 2]>>

// Every thread reads a scalar, and one writes it.
// CHECK-LABEL: @scalar_in_place
// CHECK-NEXT: symtile.load
// CHECK-NEXT: symtile.sync_threads
// CHECK-NEXT: symtile.store
func.func @scalar_in_place(%p: !p, %i: i32) {
  %x = symtile.load %p[%i] : (!p, i32) -> i32
  symtile.store %p[%i], %x : (!p, i32, i32) -> ()
  return
}

// CHECK-LABEL: @tile_in_place_or_elsewhere
// CHECK-NOT: sync_threads
// CHECK: return
func.func @tile_in_place_or_elsewhere(%p: !p, %q: !p) {
  %at = symtile.arange : !tile
  %x = symtile.load %p[%at] : (!p, !tile) -> !tile
  symtile.store %p[%at], %x : (!p, !tile, !tile) -> ()
  symtile.store %q[%x], %x : (!p, !tile, !tile) -> ()
  return
}

// The second iteration writes shared memory that the first may still be reading.
// CHECK-LABEL: @shared_in_a_loop
// CHECK-NOT: sync_threads
// CHECK: scf.for
// CHECK-NEXT: symtile.sync_threads
// CHECK-NEXT: symtile.convert_layout
func.func @shared_in_a_loop(%n: i32) {
  %at = symtile.arange : !tile
  scf.for %i = %n to %n step %n : i32 {
    %x = symtile.convert_layout %at : !tile -> !other
  }
  return
}

// CHECK-LABEL: @one_branch_writes
// CHECK: symtile.barrier
// CHECK-NEXT: }
// CHECK-NEXT: symtile.sync_threads
// CHECK-NEXT: symtile.load
func.func @one_branch_writes(%p: !p, %i: i32, %c: i1) {
  scf.if %c {
    symtile.store %p[%i], %i : (!p, i32, i32) -> ()
  } else {
    symtile.barrier
  }
  %x = symtile.load %p[%i] : (!p, i32) -> i32
  return
}
