gb_module(artifacts USES artifact_store db)
