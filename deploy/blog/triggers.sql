-- Tells herdgate what to purge. PostgreSQL sends a notification when its transaction commits, and drops repeats.
CREATE FUNCTION purge_tag(tag text) RETURNS void LANGUAGE sql AS $$
  SELECT pg_notify('herdgate', json_build_object('tags', ARRAY[tag])::text)
$$;

CREATE FUNCTION purge_post() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  -- OLD is null in an INSERT and NEW in a DELETE. An INSERT purges too, since the post's 404 may be cached.
  PERFORM purge_tag('post:' || id) FROM unnest(ARRAY[OLD.id, NEW.id]) AS id WHERE id IS NOT NULL;
  PERFORM purge_tag('tag:' || tag) FROM unnest(OLD.tags || NEW.tags) AS tag WHERE tag IS NOT NULL;
  PERFORM purge_tag('lists');
  RETURN NULL;
END
$$;

-- `views` is left out: it changes with every reader, and may lag by a route's ttl.
CREATE TRIGGER purge AFTER INSERT OR DELETE OR UPDATE OF id, author_id, title, body, tags, published_at ON posts
  FOR EACH ROW EXECUTE FUNCTION purge_post();

-- A notification with no payload purges all of the database's routes.
CREATE FUNCTION purge_all() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  NOTIFY herdgate;
  RETURN NULL;
END
$$;

CREATE TRIGGER purge_all AFTER TRUNCATE ON posts EXECUTE FUNCTION purge_all();
CREATE TRIGGER purge_all AFTER UPDATE OF name ON users EXECUTE FUNCTION purge_all();
