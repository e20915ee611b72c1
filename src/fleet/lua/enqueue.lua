return enqueue(2, ARGV[1], 0)
