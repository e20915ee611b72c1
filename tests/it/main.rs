//! Black-box tests of the `herdgate` binary. They form one test binary, so that it is linked once.

pub mod support;
