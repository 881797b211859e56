import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import javax.servlet.http.HttpServletRequest;

class Recipes {
    ResultSet find(HttpServletRequest request, Statement statement) throws SQLException {
        String name = request.getParameter("name");
        return statement.executeQuery("SELECT * FROM recipes WHERE name = '" + name + "'");
    }
}
