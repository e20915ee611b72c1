-- Whether the master of KEYS[1] has evicted any key.
return evicts() and 1 or 0
