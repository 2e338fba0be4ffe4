-- `time_text` may be one of the codes of `pqcity_core.shapes.shorten_time`.
{view} reading_text AS
SELECT r.*, CASE WHEN time_text IS NULL THEN own_shape ELSE
    replace(replace(replace(replace(
        coalesce((SELECT text FROM shape WHERE shape.id = r.shape), own_shape),
        {char}(2), CASE
            WHEN time_text = {char}(1) THEN key
            WHEN time < 1e9 OR time >= 4e9 THEN time_text
            WHEN time_text = {char}(2) THEN {utc_text} || 'Z'
            WHEN time_text = {char}(3) THEN {utc_text} || '.'
                || substr(CAST(CAST(round(time * 1000) AS BIGINT) AS TEXT), 11) || 'Z'
            ELSE time_text END),
        {char}(4), result_time_text), {char}(3), result_text), {char}(1), key) END AS json
FROM reading r;
