//! Microtests of ringlab-coll-net and its fake.
