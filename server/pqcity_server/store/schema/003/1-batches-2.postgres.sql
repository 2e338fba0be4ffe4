ALTER TABLE batch DROP COLUMN merkle_root,
    DROP COLUMN encapsulate_ns, DROP COLUMN encrypt_ns, DROP COLUMN node_hash_ns,
    DROP COLUMN sign_ns, DROP COLUMN server_hash_ns, DROP COLUMN verify_ns,
    DROP COLUMN decapsulate_ns, DROP COLUMN decrypt_ns;
