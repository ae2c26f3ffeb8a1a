// RUN: %opt %s --pass-pipeline='builtin.module(func.func(symtile-allocate-shared,symtile-place-barriers))' | FileCheck %s

!buffer = !symtile.buffer<8, 4, f32, inner 1, places [4, 8, 16, 32, 64], padding 0>
!rows = tensor<8x4xf32, #symtile.layout<register = [], lane = [1, 2, 4, 8, 16], warp = []>>
!columns = tensor<8x4xf32, #symtile.layout<register = [], lane = [4, 8, 16, 1, 2], warp = []>>

// CHECK-LABEL: @lifetimes
// CHECK-NEXT: symtile.buffer 2 at 0
// CHECK-NEXT: symtile.buffer 1 at 2048
// CHECK-NEXT: symtile.convert_layout {{.*}} {symtile.scratch = 3072 : i32}
// CHECK-NEXT: symtile.stage
// The first one's memory is free again, but its writers may not have finished.
// CHECK-NEXT: symtile.buffer 1 at 0
// CHECK-NEXT: symtile.stage
// CHECK-NEXT: symtile.sync_threads
// CHECK-NEXT: symtile.stage
func.func @lifetimes(%x: !rows) attributes {symtile.num_warps = 1 : i32} {
  %first = symtile.buffer 2 : !buffer
  %second = symtile.buffer 1 : !buffer
  %y = symtile.convert_layout %x : !rows -> !columns
  symtile.stage %y into %first : (!columns, !buffer) -> ()
  %third = symtile.buffer 1 : !buffer
  symtile.stage %x into %second : (!rows, !buffer) -> ()
  symtile.stage %x into %third : (!rows, !buffer) -> ()
  return
}
