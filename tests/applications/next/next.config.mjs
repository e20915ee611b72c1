export default {
  // Next.js would otherwise look for the project's root in the folders above.
  outputFileTracingRoot: process.cwd(),
  // Pages that are rendered again stay in memory, so every server starts from the same build.
  experimental: { isrFlushToDisk: false },
};
