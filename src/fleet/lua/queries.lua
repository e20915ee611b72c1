-- Notes among the ids of a path that it has entries or leases with a query, so that a write to the path is logged.
keep(KEYS[1], 'queries', ARGV[1], now())
return 1
