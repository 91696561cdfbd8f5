"""Time and memory benchmarks. Each measures complete `movseg` processes."""
