//! Laws and priors. Each prior is also a [`Map`](crate::Map) from N(0, I).
