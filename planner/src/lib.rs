//! Tenon's planner: a snapshot in, the cheapest nodes out.
