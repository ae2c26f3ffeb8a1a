// RUN: %opt %s --split-input-file --verify-diagnostics

func.func @put_to_local(%p: !symtile.ptr<f32>, %i: i32, %x: f32) {
  // expected-error @+1 {{needs symmetric memory}}
  symtile.put %p[%i], %x to %i : (!symtile.ptr<f32>, i32, f32, i32) -> ()
  return
}

// -----
func.func @put_of_another_type(%p: !symtile.ptr<f32, symmetric>, %i: i32) {
  // expected-error @+1 {{value must be 'f32', not 'i32'}}
  symtile.put %p[%i], %i to %i : (!symtile.ptr<f32, symmetric>, i32, i32, i32) -> ()
  return
}

// -----
func.func @get_with_too_few_peers(%p: !symtile.ptr<f32, symmetric>, %at: tensor<8xi32>, %peers: tensor<4xi32>) {
  // expected-error @+1 {{a tile of ranks must be 'tensor<8xi32>'}}
  %x = symtile.get %p[%at] from %peers : (!symtile.ptr<f32, symmetric>, tensor<8xi32>, tensor<4xi32>) -> tensor<8xf32>
  return
}

// -----
func.func @load_with_a_short_mask(%p: !symtile.ptr<f32>, %at: tensor<8xi32>, %mask: i1) {
  // expected-error @+1 {{mask must be 'tensor<8xi1>'}}
  %x = symtile.load %p[%at] if %mask : (!symtile.ptr<f32>, tensor<8xi32>, i1) -> tensor<8xf32>
  return
}

// -----
func.func @signal_in_cached_memory(%p: !symtile.ptr<i64, cached>, %i: i32, %v: i64) {
  // expected-error @+1 {{cannot use cached memory}}
  symtile.signal %p[%i] set %v on %i : (!symtile.ptr<i64, cached>, i32, i64, i32) -> ()
  return
}

// -----
func.func @wait_for_a_narrower_value(%p: !symtile.ptr<i64, symmetric>, %i: i32) {
  // expected-error @+1 {{value must be 'i64', not 'i32'}}
  symtile.wait %p[%i], %i from %i : (!symtile.ptr<i64, symmetric>, i32, i32, i32) -> ()
  return
}

// -----
func.func @poll_odd_words(%p: !symtile.ptr<i64, symmetric>, %i: i32) {
  // expected-error @+1 {{a word has 8 or 16 bytes, not 12}}
  %x = symtile.poll %p[%i], %i from %i word 12 : (!symtile.ptr<i64, symmetric>, i32, i32, i32) -> i64
  return
}

// -----
func.func @poll_half_a_word(%p: !symtile.ptr<i64, symmetric>, %i: i32) {
  // expected-error @+1 {{last axis of at least 2}}
  %x = symtile.poll %p[%i], %i from %i word 16 : (!symtile.ptr<i64, symmetric>, i32, i32, i32) -> i64
  return
}

// -----
func.func @remote_atomic_of_device_scope(%p: !symtile.ptr<i32, symmetric>, %i: i32) {
  // expected-error @+1 {{must have system scope}}
  %x = symtile.atomic add relaxed device %p[%i], %i on %i : (!symtile.ptr<i32, symmetric>, i32, i32, i32) -> i32
  return
}

// -----
func.func @cas_without_compare(%p: !symtile.ptr<i32>, %i: i32) {
  // expected-error @+1 {{takes a value to compare with}}
  %x = symtile.atomic cas relaxed device %p[%i], %i : (!symtile.ptr<i32>, i32, i32) -> i32
  return
}

// -----
func.func @get_bytes_from_local(%p: !symtile.ptr<i8>, %n: i64, %i: i32) {
  // expected-error @+1 {{needs symmetric memory}}
  symtile.get_bytes %p, %p, %n from %i : (!symtile.ptr<i8>, !symtile.ptr<i8>, i64, i32) -> ()
  return
}

// -----
func.func @dispatch_without_a_route_for_each_row(%p: !symtile.ptr<f32, symmetric>, %rows: tensor<4x8xf32>, %routes: tensor<2x2xi32>, %n: i64) {
  // expected-error @+1 {{has routes for 2 rows, not 4}}
  symtile.dispatch %p, %rows to %routes[%routes] stride %n : (!symtile.ptr<f32, symmetric>, tensor<4x8xf32>, tensor<2x2xi32>, tensor<2x2xi32>, i64) -> ()
  return
}

// -----
func.func @combine_integers(%p: !symtile.ptr<i32, symmetric>, %routes: tensor<2x2xi32>, %n: i64) {
  // expected-error @+1 {{sums floats of up to 32 bits}}
  %x = symtile.combine %p from %routes[%routes] stride %n : (!symtile.ptr<i32, symmetric>, tensor<2x2xi32>, tensor<2x2xi32>, i64) -> tensor<2x8xf32>
  return
}

// -----
func.func @barrier_with_an_operand(%i: i32) {
  // expected-error @+1 {{requires zero operands}}
  "symtile.barrier"(%i) : (i32) -> ()
  return
}

// -----
func.func @broadcast_a_long_side(%x: tensor<2xi32>) {
  // expected-error @+1 {{cannot stretch a side of 2 to 4}}
  %y = symtile.broadcast %x : tensor<2xi32> -> tensor<4xi32>
  return
}

// -----
func.func @take_past_the_end(%x: tensor<2xi32>) {
  // expected-error @+1 {{index 2 is past the end}}
  %y = symtile.take %x[2] axis 0 : tensor<2xi32> -> i32
  return
}

// -----
func.func @reduce_with_an_effect(%x: tensor<2xi32>) {
  %y = symtile.reduce %x axis 0 : (tensor<2xi32>) -> i32 {
  ^bb0(%a: i32, %b: i32):
    // expected-error @+1 {{only with arithmetic}}
    symtile.barrier
    symtile.yield %a : i32
  }
  return
}

// -----
func.func @print_with_a_field_too_many(%i: i32) {
  // expected-error @+1 {{text has 2 fields for 1 values}}
  symtile.print "{d} {d}"(%i) : (i32) -> ()
  return
}

// -----
// expected-error @+1 {{must be an i32 power of two}}
func.func @three_warps() attributes {symtile.num_warps = 3 : i32} {
  return
}

// -----
func.func @permute_with_an_axis_twice(%x: tensor<4x4xf32>) {
  // expected-error @+1 {{order must name each axis once}}
  %y = symtile.permute %x [0, 0] : tensor<4x4xf32> -> tensor<4x4xf32>
  return
}

// -----
func.func @permute_to_other_sides(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{must have the source's sides in that order}}
  %y = symtile.permute %x [1, 0] : tensor<4x8xf32> -> tensor<4x8xf32>
  return
}

// -----
func.func @gather_of_bits(%x: tensor<8xi1>, %at: tensor<8xi32>) {
  // expected-error @+1 {{at least a byte wide}}
  %y = symtile.gather %x[%at] axis 0 : tensor<8xi1>, tensor<8xi32>
  return
}

// -----
func.func @hint_of_three(%at: tensor<8xi32>) {
  // expected-error @+1 {{needs a power of two for each axis}}
  %y = symtile.hint %at contiguity [3] divisibility [1] constancy [1] : tensor<8xi32>
  return
}

// -----
func.func @dot_of_other_sides(%a: tensor<4x8xf32>, %c: tensor<4x8xf32>) {
  // expected-error @+1 {{needs shapes M x K, K x N and M x N}}
  %d = symtile.dot %a, %a, %c : tensor<4x8xf32>, tensor<4x8xf32> -> tensor<4x8xf32>
  return
}

// -----
func.func @dot_of_two_types(%a: tensor<4x4xf16>, %b: tensor<4x4xbf16>, %c: tensor<4x4xf32>) {
  // expected-error @+1 {{cannot multiply 'f16' by 'bf16'}}
  %d = symtile.dot %a, %b, %c : tensor<4x4xf16>, tensor<4x4xbf16> -> tensor<4x4xf32>
  return
}

// -----
func.func @dot_with_a_narrow_sum(%a: tensor<4x4xf16>) {
  // expected-error @+1 {{cannot sum products of 'f16' in 'f16'}}
  %d = symtile.dot %a, %a, %a : tensor<4x4xf16>, tensor<4x4xf16> -> tensor<4x4xf16>
  return
}
