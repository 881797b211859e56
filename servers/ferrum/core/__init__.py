"""What every service needs: settings, logs, the database, workspaces."""
