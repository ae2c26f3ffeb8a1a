// RUN: %opt %s --pass-pipeline='builtin.module(func.func(symtile-bound-loops))' | FileCheck %s

// CHECK-LABEL: @polls
// CHECK: scf.while (%[[CLOCK:.*]] = %c0_i64)
// CHECK: scf.condition(%{{.*}}) %[[CLOCK]]
// CHECK: %[[NEXT:.*]] = symtile.watchdog
// CHECK-NEXT: scf.yield %[[NEXT]]
func.func @polls(%p: !symtile.ptr<i32>, %i: i32) {
  scf.while : () -> () {
    %x = symtile.load %p[%i] : (!symtile.ptr<i32>, i32) -> i32
    %again = arith.cmpi ne, %x, %i : i32
    scf.condition(%again)
  } do {
    scf.yield
  }
  return
}

// CHECK-LABEL: @waits
// CHECK-NOT: symtile.watchdog
func.func @waits(%p: !symtile.ptr<i32>, %i: i32) {
  scf.while : () -> () {
    %x = symtile.load %p[%i] : (!symtile.ptr<i32>, i32) -> i32
    %again = arith.cmpi ne, %x, %i : i32
    scf.condition(%again)
  } do {
    symtile.barrier
    scf.yield
  }
  return
}
