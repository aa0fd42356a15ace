// A GPU's lanes are its threads, so each holds single numbers.
#pragma once

namespace latred {

template <class T, int Reals>
using Part = T;

}  // namespace latred
