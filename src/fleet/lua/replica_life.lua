-- How much longer a replica of an entry lives, or 0 if there is none.
return redis.call('HGET', KEYS[1], 'kind') == 'entry' and redis.call('PTTL', KEYS[1]) or 0
