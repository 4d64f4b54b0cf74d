-- Reports over the tables of test_retail.py, in what GoogleSQL and DuckDB read alike.

-- Twenty tables, with each dimension in several roles.
SELECT i.category, st.state, h1.state, d1.year, COUNT(*), SUM(s.price), SUM(r.qty)
FROM store_sales s, returns r, item i, item i2, item i3, store st, store st2, customer c, customer c2,
  address h1, address h2, address h3, address h4, dates d1, dates d2, dates d3, dates d4, dates d5,
  (SELECT item, SUM(price) AS total FROM web_sales GROUP BY item HAVING SUM(price) > 20) w,
  (SELECT DISTINCT category FROM item) k
WHERE s.ticket = r.ticket AND s.item = i.id AND r.item = i2.id AND w.item = i3.id AND s.item = w.item
  AND s.store = st.id AND r.store = st2.id AND s.customer = c.id AND r.customer = c2.id
  AND c.address = h1.id AND c2.address = h2.id AND st.address = h3.id AND st2.address = h4.id
  AND s.sold = d1.id AND r.sold = d2.id AND c.since = d3.id AND c2.since = d4.id AND d5.id = d1.id
  AND i3.category = k.category AND (h1.state != h2.state OR d3.year <= d4.year)
GROUP BY 1, 2, 3, 4;

-- A CTE of unions, joined with itself four times.
WITH totals AS (
  SELECT customer, year, 's' AS channel, SUM(price) AS total
  FROM store_sales JOIN dates ON sold = id GROUP BY 1, 2
  UNION ALL SELECT customer, year, 'w', SUM(price) FROM web_sales JOIN dates ON sold = id GROUP BY 1, 2)
SELECT a.customer, a.total, d.total FROM totals a, totals b, totals c, totals d
WHERE a.customer = b.customer AND a.customer = c.customer AND a.customer = d.customer
  AND a.channel = 's' AND b.channel = 's' AND c.channel = 'w' AND d.channel = 'w'
  AND a.year = 2000 AND b.year = 2001 AND c.year = 2000 AND d.year = 2001
  AND CASE WHEN c.total > 0 THEN d.total / c.total END > CASE WHEN a.total > 0 THEN b.total / a.total END;

-- Ranks within the levels of a rollup.
SELECT category, brand, SUM(price) AS total, GROUPING(category) + GROUPING(brand) AS depth,
  RANK() OVER (
    PARTITION BY GROUPING(category) + GROUPING(brand), CASE WHEN GROUPING(brand) = 0 THEN category END
    ORDER BY SUM(price) DESC NULLS LAST) AS place
FROM store_sales JOIN item i ON item = i.id JOIN store st ON store = st.id
WHERE state IN (
  SELECT state FROM (
    SELECT state, RANK() OVER (ORDER BY SUM(qty) DESC) AS r
    FROM store_sales JOIN store x ON store = x.id GROUP BY state) WHERE r <= 2)
GROUP BY ROLLUP(category, brand);

-- INTERSECT feeding IN, a scalar CTE in HAVING, and a rollup over a union.
WITH everywhere AS (
  SELECT id FROM item JOIN (
    SELECT brand, category FROM store_sales s JOIN item i ON s.item = i.id
    INTERSECT DISTINCT SELECT brand, category FROM web_sales s JOIN item i ON s.item = i.id
    INTERSECT DISTINCT SELECT brand, category FROM returns s JOIN item i ON s.item = i.id)
  USING (brand, category)),
usual AS (SELECT AVG(qty) AS qty FROM (SELECT qty FROM store_sales UNION ALL SELECT qty FROM web_sales))
SELECT channel, store, SUM(total), SUM(n) FROM (
  SELECT 's' AS channel, store, SUM(qty * price) AS total, COUNT(*) AS n FROM store_sales
  WHERE item IN (SELECT id FROM everywhere) GROUP BY store HAVING SUM(qty) > (SELECT qty FROM usual)
  UNION ALL SELECT 'w', store, SUM(qty * price), COUNT(*) FROM web_sales
  WHERE item IN (SELECT id FROM everywhere) GROUP BY store HAVING SUM(qty) > (SELECT qty FROM usual))
GROUP BY ROLLUP(channel, store);

-- Running totals across a FULL JOIN.
WITH w AS (
  SELECT item, sold, SUM(SUM(price)) OVER (PARTITION BY item ORDER BY sold NULLS FIRST) AS total
  FROM web_sales GROUP BY 1, 2),
s AS (
  SELECT item, sold, SUM(SUM(price)) OVER (PARTITION BY item ORDER BY sold NULLS FIRST) AS total
  FROM store_sales GROUP BY 1, 2)
SELECT * FROM (
  SELECT item, sold, MAX(w.total) OVER running AS web, MAX(s.total) OVER running AS shop
  FROM w FULL JOIN s USING (item, sold) WINDOW running AS (PARTITION BY item ORDER BY sold NULLS FIRST))
WHERE web > shop;

-- EXISTS under AND, OR and NOT.
SELECT state, COUNT(*), COUNT(DISTINCT since) FROM customer c JOIN address a ON c.address = a.id
WHERE EXISTS (SELECT * FROM store_sales, dates WHERE customer = c.id AND sold = dates.id AND year = 2000)
  AND (EXISTS (SELECT * FROM web_sales, dates WHERE customer = c.id AND sold = dates.id AND month = 1)
    OR NOT EXISTS (SELECT * FROM returns WHERE customer = c.id AND qty > 3))
GROUP BY state;

-- A CTE compared with an average of itself.
WITH r AS (SELECT customer, store, SUM(qty) AS total FROM returns GROUP BY 1, 2)
SELECT c.id, total FROM r, customer c
WHERE r.customer = c.id AND total > (SELECT AVG(total) * 1.25 FROM r peer WHERE peer.store = r.store);

-- Several distinct counts, with a correlation that is not only an equality.
SELECT COUNT(DISTINCT ticket), COUNT(DISTINCT item), SUM(DISTINCT price), SUM(qty) FROM web_sales a
WHERE EXISTS (SELECT * FROM web_sales b WHERE a.ticket = b.ticket AND a.store != b.store)
  AND ticket NOT IN (SELECT ticket FROM returns WHERE qty = 1 AND ticket IS NOT NULL);

-- Scalar subqueries in CASE and ORDER BY, and a correlation repeated under OR.
SELECT id, CASE WHEN (SELECT COUNT(*) FROM store_sales WHERE qty < 3) > id * 9
  THEN (SELECT MAX(price) FROM store_sales) ELSE (SELECT MIN(price) FROM web_sales WHERE item = i.id) END
FROM item i
WHERE (SELECT COUNT(*) FROM item WHERE (brand = i.brand AND category = 'c1') OR (brand = i.brand AND id > 6)) > 0
ORDER BY (SELECT SUM(qty) FROM returns WHERE item = i.id) DESC NULLS LAST, id LIMIT 6;

-- Neighbouring months, through ranks.
WITH v AS (
  SELECT category, year, month, SUM(qty) AS total, MAX(SUM(qty)) OVER (PARTITION BY category, year) AS best,
    RANK() OVER (PARTITION BY category ORDER BY year, month) AS n
  FROM store_sales s JOIN item i ON s.item = i.id JOIN dates d ON sold = d.id GROUP BY 1, 2, 3)
SELECT v.*, earlier.total, later.total FROM v, v earlier, v later
WHERE v.category = earlier.category AND v.category = later.category
  AND v.n = earlier.n + 1 AND v.n = later.n - 1 AND v.total < v.best;

-- Sales that were not returned, EXCEPT, and grouping sets with distinct counts.
SELECT store, qty, COUNT(DISTINCT customer), COUNT(*) FROM (
  SELECT s.store, s.qty, s.customer FROM store_sales s
  LEFT JOIN returns r ON s.ticket = r.ticket AND s.item = r.item WHERE r.ticket IS NULL
  EXCEPT DISTINCT SELECT store, qty, customer FROM web_sales)
GROUP BY GROUPING SETS ((store, qty), (qty), ()) HAVING COUNT(*) > 1;

-- The latest row for each key, and a join on a range.
SELECT d.id, COUNT(s.ticket), SUM(s.price)
FROM dates d LEFT JOIN (
  SELECT * FROM store_sales WHERE sold IS NOT NULL
  QUALIFY DENSE_RANK() OVER (PARTITION BY customer ORDER BY sold DESC) = 1) s
ON s.sold BETWEEN d.id - 2 AND d.id
GROUP BY d.id;

-- Subqueries two deep, where the inner one reads the outermost row.
SELECT id, (
  SELECT COUNT(*) FROM store_sales s WHERE s.customer = c.id
    AND s.qty > (SELECT AVG(qty) FROM web_sales w WHERE w.item = s.item AND w.sold > c.since))
FROM customer c WHERE address IN (SELECT address FROM store) OR since > (SELECT AVG(since) FROM customer);

-- A recursion that joins a large table.
WITH RECURSIVE reach AS (
  SELECT id AS origin, id AS node, 0 AS hops FROM customer WHERE id < 3
  UNION ALL SELECT origin, r.item, hops + 1 FROM reach JOIN returns r ON r.customer = node WHERE hops < 2)
SELECT origin, category, COUNT(*), MAX(hops) FROM reach JOIN item ON id = node GROUP BY 1, 2;
