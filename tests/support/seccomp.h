#pragma once

#include <initializer_list>

namespace tileweave::test {

// From now on these system calls fail with `error` in this process, as in a strict container.
void RefuseSystemCalls(std::initializer_list<int> numbers, int error);

}  // namespace tileweave::test
