//===- Failures.h - Checking what a call throws -----------------*- C++ -*-===//

#ifndef SYMTILE_TEST_RUNTIME_FAILURES_H
#define SYMTILE_TEST_RUNTIME_FAILURES_H

#include "runtime/Error.h"

#include <gtest/gtest.h>

namespace symtile {

/// Succeeds if `call` throws an Error of this kind that has all the `words`.
template <typename Call>
testing::AssertionResult failsWith(ErrorKind kind,
                                   std::initializer_list<const char *> words,
                                   Call call) {
  try {
    call();
  } catch (const Error &error) {
    std::string_view text = error.what();
    if (error.kind != kind)
      return testing::AssertionFailure() << "wrong kind of error: " << text;
    for (const char *word : words)
      if (text.find(word) == std::string_view::npos)
        return testing::AssertionFailure() << "no '" << word << "' in " << text;
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

} // namespace symtile

#endif // SYMTILE_TEST_RUNTIME_FAILURES_H
