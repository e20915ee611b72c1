databases:
  blog:
    url: ${DATABASE_URL:-postgres://postgres@127.0.0.1/blog}
    listen: herdgate

defaults:
  ttl: 60s
  stale: 10m

routes:
  - name: post
    path: /posts/{id}
    params: {id: int}
    tags: ["post:{id}"]
    sql:
      returns: one
      query: |
        SELECT p.id, p.title, p.body, p.tags, p.views, p.published_at,
               json_build_object('id', u.id, 'name', u.name) AS author
        FROM posts p JOIN users u ON u.id = p.author_id
        WHERE p.id = :id

  - name: latest
    path: /posts/latest
    query:
      limit: {type: int, default: 20, min: 1, max: 10000}
    tags: [lists]
    sql:
      returns: many
      query: |
        SELECT id, title, tags, views, published_at FROM posts
        ORDER BY published_at DESC, id DESC LIMIT :limit

  - name: most-read
    path: /posts/most-read
    tags: [lists]
    sql:
      returns: many
      query: |
        SELECT id, title, tags, views, published_at FROM posts
        ORDER BY views DESC, id DESC LIMIT 20

  - name: by-tag
    path: /tags/{tag}/posts
    query:
      page: &page {type: int, default: 1, min: 1, max: 500}
    tags: ["tag:{tag}"]
    sql:
      returns: many
      query: |
        SELECT id, title, tags, views, published_at FROM posts
        WHERE tags @> ARRAY[:tag]
        ORDER BY views DESC, id DESC LIMIT 20 OFFSET 20 * (:page - 1)

  - name: by-user-and-tag
    path: /users/{user}/tags/{tag}/posts
    params: {user: int}
    query:
      page: *page
    tags: ["tag:{tag}"]
    sql:
      returns: many
      query: |
        SELECT id, title, tags, views, published_at FROM posts
        WHERE author_id = :user AND tags @> ARRAY[:tag]
        ORDER BY published_at DESC, id DESC LIMIT 20 OFFSET 20 * (:page - 1)

  - name: by-all-tags
    path: /posts
    query:
      tag: {type: text, list: set, max: 50}
      page: *page
    tags: ["tag:{tag}"]
    sql:
      returns: many
      query: |
        SELECT id, title, tags, views, published_at FROM posts
        WHERE tags @> :tag
        ORDER BY published_at DESC, id DESC LIMIT 20 OFFSET 20 * (:page - 1)
